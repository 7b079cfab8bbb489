about: >-
  The host loses its way to the disks and runs on. What holds no address moves.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_scsi, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
  - {kind: Service, name: front, resources: [{name: address, ip: {address: 192.0.2.50/24}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: cut, host: h4}
until: 20s
