"""Jobs that do not start. commands.py has each launch in two forms, and hello.py is the job."""

import commands
from common.device import pick_device
from common.faults import forms_in, reproduce


def main() -> None:
    faults = forms_in(commands)
    pick_device("cpu")
    reproduce(faults)


if __name__ == "__main__":
    main()
