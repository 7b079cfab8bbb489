# shellcheck shell=sh
# A service that notes its starts and stops in a journal beside this script.
cd "${0%/*}" || exit
me="$DROVER_SERVICE@$DROVER_HOST"
if [ "$1" = check ]; then
    read -r pid <"$me.pid" && kill -0 "$pid"
    exit
fi
trap 'echo "stop $me" >>journal; rm "$me.pid"; exit' TERM
echo "start $me" >>journal
echo "serving on $DROVER_HOST"
echo $$ >"$me.pid"
while :; do
    sleep 1 &
    wait
done
