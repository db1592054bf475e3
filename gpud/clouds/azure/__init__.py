"""Azure virtual machines."""

from gpud.providers import Provider

PROVIDER = Provider(
    name="azure",
    cloud="cloud.AzureCloud",
    settings="settings.AzureSettings",
    login_prefixes=("AZURE_",),
    login_pointers=(
        *("AZURE_CONFIG_DIR", "AZURE_SUBSCRIPTION_ID", "AZURE_TENANT_ID", "AZURE_AUTHORITY_HOST"),
        *("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"),
    ),
    login_paths=(
        *("AZURE_CONFIG_DIR", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE"),
        "AZURE_AUTH_LOCATION",
    ),
)
