"""`hab` as a plain install has it. The tests' own install has every extra."""

import sys

if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(["deepspeed", "bitsandbytes", "tensorboard"]))
    from hab_trainer.cli.main import main

    sys.exit(main(sys.argv[1:]))
