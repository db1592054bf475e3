"""A clean file of each kind that people write."""

SETTINGS = """\
# My settings
owner = "ada"
timezone = "Europe/Paris"

[defaults]
market = "on-demand"
disk_gb = 200
policy = "night"

[idle]
finished = "15m"

[policies.night]
stop_at = ["mon-fri 19:00"]
budget = 12.5

[recipes.env]
pip = ["torch>=2.6"]

[notify]
desktop = false

[clouds.sandbox]
regions = ["west"]
"""

PRESET = """\
# The project's machine
name = "lab"
gpu = "L4"
region = ["west", "north"]
max_price = 1.05
disk = 200
idle = "45m"
push = ["code -> project"]
pull = ["results"]
"""

GPU_LOG = "timestamp, utilization.gpu [%], memory.used [MiB]\n" + "".join(
    f"2027/01/14 13:{minute:02}:00.120, {90 * (minute < 3)} %, {12000 * (minute < 3)} MiB\n"
    for minute in range(16)
)
