about: >-
  The holder of a shared volume is cut off, and its fence device fails for a while. db takes the
  volume on another host only once the holder is off, and it is not provisioned a second time.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Pool, name: san, folder: /srv/san, shared: true}
  - {kind: Volume, name: data, pool: san}
  - {kind: Service, name: db, resources: [{name: data, volume: {name: data, mount: /srv/db}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {fence: fail}, host: h2, for: 10s}
  - {at: 5s, do: cut, host: h2}
until: 30s
