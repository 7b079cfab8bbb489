# A service that says, once a second, where it runs. It needs nothing but a shell.
#
#   drover run examples/clock.yaml --hosts 3
kind: Service
name: clock
resources:
  - name: ticker
    process:
      command:
        - sh
        - -c
        - while :; do echo "$(date +%T) on $DROVER_HOST, epoch $DROVER_EPOCH"; sleep 1; done
