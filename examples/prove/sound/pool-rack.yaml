# The storage is mirrored across both racks, so it has no `location`.
- {kind: Host, name: h1, location: {rack: a}, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Host, name: h2, location: {rack: b}, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Pool, name: nas, folder: /mnt/nas, shared: true}
- {kind: Volume, name: data, pool: nas}
- kind: Service
  name: db
  survive: [rack]
  resources:
    - {name: data, volume: {name: data, mount: /srv/db}}
    - {name: server, process: {command: [/usr/local/bin/db]}}
