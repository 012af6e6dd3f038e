#!/bin/sh
# fail_once.sh MARK COMMAND...: the first time, rank 1 fails while the others wait for it.
if [ "$RANK" = 1 ] && mkdir "$1" 2>/dev/null; then
    sleep 1
    exit 7
fi
shift
exec "$@"
