about: >-
  The holder is cut off and runs on. Its copy is on its own disk, which no reservation guards, so the service waits.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent}
fence: [{agent: fence_scsi, timeout: 10s}]
specs:
  - {kind: Pool, name: pair, drbd: vg0}
  - {kind: Secret, name: pair-drbd, data: {secret: a}}
  - {kind: Volume, name: data, pool: pair, size: 1GiB, port: 7789}
  - kind: Service
    name: db
    placement: {hosts: [h4, h5]}
    resources: [{name: data, volume: {name: data, mount: /srv/db}, check: {interval: 1s}}]
script:
  - {at: 5s, do: cut, host: h4}
until: 20s
