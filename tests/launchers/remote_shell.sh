#!/bin/sh
# remote_shell.sh HOST WORD...: stands in for ssh, and like it passes on no variables.
host=$1
shift
exec env -i PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR" \
    "$(dirname "$0")/../support/hosts.sh" on "$host" sh -c "$*"
