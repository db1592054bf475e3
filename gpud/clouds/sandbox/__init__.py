"""The built-in cloud, whose VMs are local processes."""

from gpud.providers import Provider

PROVIDER = Provider(name="sandbox", cloud="cloud.SandboxCloud", settings="settings.SandboxSettings")
