"""The address of a price feed, which the settings can import without loading any HTTP code."""

AZURE_PRICES_URL = "https://prices.azure.com/api/retail/prices"
