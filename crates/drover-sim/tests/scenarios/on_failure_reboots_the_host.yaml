about: >-
  A vital resource is out of restarts and another host can take the service, so the policy reboots
  the first host.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, reboot_command: [reboot]}
  - kind: Service
    name: db
    on_failure: reboot
    placement: {hosts: [h4, h2]}
    status: {hosts: [h4]}
    resources:
      - {name: data, ocf: {agent: 'sim:disk'}}
      - {name: server, restarts: 0, process: {command: [serve]}}
script:
  - {at: 2s, do: crash_service}
until: 10s
