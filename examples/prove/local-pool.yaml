# The database can fail over, but its data is on the disk of its first host.
- {kind: Host, name: h1, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Host, name: h2, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Pool, name: store, folder: /mnt/store}
- {kind: Volume, name: data, pool: store}
- kind: Service
  name: db
  resources:
    - {name: data, volume: {name: data, mount: /srv/db}}
    - {name: server, process: {command: [/usr/local/bin/db]}}
