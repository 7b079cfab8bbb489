about: >-
  One control host restarts, pauses, loses packets and reboots. No watchdog fires and no service
  stops on any other host.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{watchdog: {device: /dev/watchdog, timeout: 5s}}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
  - {kind: Service, name: queue, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: kill_daemon, host: h3}
  - {at: 10s, do: pause_host, host: h3, for: 12s}
  - {at: 25s, do: {lose: {percent: 60}}, host: h3, for: 15s}
  - {at: 45s, do: power_off, host: h3, for: 10s}
until: 65s
