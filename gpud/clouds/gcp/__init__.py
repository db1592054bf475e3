"""Google Cloud, through google-cloud-compute."""

from gpud.providers import Provider

PROVIDER = Provider(
    name="gcp",
    cloud="cloud.GcpCloud",
    settings="settings.GcpSettings",
    has_global_images=True,
    login_prefixes=("GOOGLE_", "CLOUDSDK_", "GCLOUD_"),
    login_pointers=(
        *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CONFIG"),
        *("CLOUDSDK_CORE_PROJECT", "CLOUDSDK_ACTIVE_CONFIG_NAME"),
    ),
    login_paths=(
        *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT"),
        *("GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON"),
        *("CLOUDSDK_CONFIG", "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE"),
        "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE",
    ),
)
