# The witness has a rack of its own.
- {kind: Host, name: h1, location: {rack: a}, fence: [{watchdog: {device: /dev/watchdog}}], status: {role: control}}
- {kind: Host, name: h2, location: {rack: b}, fence: [{watchdog: {device: /dev/watchdog}}], status: {role: control}}
- {kind: Host, name: h3, location: {rack: c}, status: {role: witness}}
- kind: Service
  name: db
  survive: [rack]
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
