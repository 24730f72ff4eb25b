"""The `sparsefuse` command. Commands import the library when they run, so that help is instant."""

import click

from sparsefuse.cli import _evaluate, _fuse, _restore, _train
from sparsefuse.cli._common import Program


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sparsefuse")
def main() -> None:
    """Merge multi-focus, infrared and visible, or medical images of one scene into one."""


for _command in _fuse.COMMANDS + _restore.COMMANDS + _evaluate.COMMANDS + [_train.train]:
    main.add_command(_command)
