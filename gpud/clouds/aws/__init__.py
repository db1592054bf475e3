"""AWS, through boto3."""

from gpud.providers import Provider

PROVIDER = Provider(
    name="aws",
    cloud="cloud.AwsCloud",
    settings="settings.AwsSettings",
    login_prefixes=("AWS_",),
    login_pointers=(
        *("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ENDPOINT_URL"),
        *("AWS_DEFAULT_PROFILE", "AWS_LOGIN_CACHE_DIRECTORY", "AWS_ENDPOINT_URL_S3"),
    ),
    login_paths=(
        *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CREDENTIAL_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"),
        *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        "AWS_LOGIN_CACHE_DIRECTORY",
    ),
)
