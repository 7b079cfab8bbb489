about: >-
  The host comes back in the boot that was cut off. It gives up what its address had kept there, and takes
  nothing, through a restart of its daemon and a change of leader. Its next boot is unfenced.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_scsi, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
  - {kind: Service, name: front, resources: [{name: address, ip: {address: 192.0.2.50/24}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: cut, host: h4, for: 6s}
  - {at: 14s, do: kill_daemon, host: h4}
  - {at: 16s, do: stop_daemon, host: leader, for: 3s}
  - {at: 24s, do: {command: {move: {service: db, to: h4}}}}
  - {at: 26s, do: power_off, host: h4, for: 1s}
  - {at: 35s, do: {command: {move: {service: db, to: h4}}}}
until: 40s
