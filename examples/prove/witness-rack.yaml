# The witness stands in the rack of a data host, so that rack has most of the votes.
- {kind: Host, name: h1, location: {rack: a}, fence: [{watchdog: {device: /dev/watchdog}}], status: {role: control}}
- {kind: Host, name: h2, location: {rack: b}, fence: [{watchdog: {device: /dev/watchdog}}], status: {role: control}}
- {kind: Host, name: h3, location: {rack: a}, status: {role: witness}}
- kind: Service
  name: db
  survive: [rack]
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
