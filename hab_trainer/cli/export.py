"""`hab export`"""

from argparse import ArgumentParser
from typing import Any

from hab_trainer.cli.printing import printable
from hab_trainer.export import export


def main(argv: list[str], **about: Any) -> None:
    parser = ArgumentParser(**about)
    parser.add_argument("--model", required=True, help="A trained adapter: a folder or a Hub name.")
    parser.add_argument("--output_dir", required=True, help="A new or empty folder.")
    parser.add_argument("--dtype", choices=("auto", "bfloat16", "float16", "float32"), default="auto")
    args = parser.parse_args(argv)
    export(args.model, args.output_dir, args.dtype)
    print(printable(f"The merged model is in {args.output_dir}."))
