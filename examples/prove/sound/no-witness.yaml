# A witness has the third vote.
- {kind: Host, name: h1, fence: [{watchdog: {device: /dev/watchdog}}], status: {role: control}}
- {kind: Host, name: h2, fence: [{watchdog: {device: /dev/watchdog}}], status: {role: control}}
- {kind: Host, name: h3, status: {role: witness}}
- kind: Service
  name: db
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
