"""Run a command on a slow network: ``python -m benchmarks.link COMMAND...``.

The command gets a network namespace of its own, whose loopback interface carries 1 Gbit/s in all.
The host's interfaces are not touched, and the namespace ends with the command. It needs Linux,
iproute2, and either root or unprivileged user namespaces.
"""

import os
import shutil

import click

# A burst must hold a few of the loopback's 64 kB packets.
_SHAPE = 'ip link set lo up && tc qdisc add dev lo root tbf rate "$0" burst 256kb latency 100ms'


@click.command(context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option("--megabits", type=click.IntRange(min=1), default=1000, help="The link's speed.")
@click.argument("command", nargs=-1, required=True)
def link(megabits: int, command: tuple[str, ...]) -> None:
    """Run COMMAND with a limited loopback interface, and tell dask-coded its bandwidth."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    for program, package in (("unshare", "util-linux"), ("ip", "iproute2"), ("tc", "iproute2")):
        if not shutil.which(program, path=path):
            raise click.ClickException(f"`{program}` is missing. Install {package}, on Linux.")
    environment = os.environ | {"PATH": path, "DASK_CODED__BANDWIDTH": str(megabits * 125_000)}
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    script = ["sh", "-c", f'{_SHAPE} && exec "$@"', f"{megabits}mbit"]
    os.execvpe("unshare", [*unshare, *script, *command], environment)


if __name__ == "__main__":
    link()
