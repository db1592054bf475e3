"""Lists the keys of a policy, for config.toml and `gpud set`, with their forms and meanings."""

WAITS = ("idle", "finished", "attended", "holding", "unknown")
HOOKS = ("on_warning", "before_stop")  # The values of these keys are shell commands.

POLICY_KEYS = {
    "idle": ("DURATION|off", "The finished and attended waits. Never shortens the other two."),
    "finished": ("DURATION|off", "The wait once work has ended."),
    "attended": ("DURATION|off", "The wait while someone is logged in, or it is unused."),
    "holding": ("DURATION|off", "The wait while a program holds state."),
    "unknown": ("DURATION|off", "The wait while a GPU cannot be read."),
    "gpu_percent": ("N", "GPU use above this is activity."),
    "cpu_percent": ("N", "CPU use above this share of one core is activity."),
    "disk_kib_s": ("N", "Disk use above this is activity."),
    "network_kib_s": ("N", "Network use above this is activity."),
    "ignore": ("SIGNALS|off", "Of gpu, cpu, disk, network, typing, jupyter, requests, progress."),
    "longest_run": ("DURATION|off", "Stop this long after each start, working or not."),
    "start_at": ("TIMES|off", 'Such as "mon-fri 08:30; sat 10:00", in your time zone.'),
    "stop_at": ("TIMES|off", 'Such as "19:00".'),
    "scheduled_stop": ("wait|force", "Whether a scheduled stop waits for work to end."),
    "budget": ("DOLLARS|off", "The most that the machine may cost in a month."),
    "on_warning": ("COMMAND|off", "Run on the machine when a stop is announced."),
    "before_stop": ("COMMAND|off", "Run on the machine before a stop or a preemption."),
    "hook_timeout": ("DURATION", "How long those commands may take."),
    "preempt_signal": ("SIGNAL|off", "Sent to your work on notice of a preemption."),
    "scratch": ("save|disposable", "What a stop does with files on scratch disks."),
    "push": ("'SRC -> DST'|off", "Copy to the machine after each start. Several: with ;"),
    "pull": ("'SRC -> DST'|off", "Copy from the machine when work ends, and before a stop."),
    "save_at_stop": ("on|off", "Save an image each time it stops."),
    "save_every": ("DURATION|off", "Save an image this often, if it has run."),
    "keep_saves": ("N", "How many of those images to keep."),
    "park_after": ("DURATION|off", "Park it once it has been stopped this long."),
}
