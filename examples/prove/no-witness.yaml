# Two control hosts have no majority once either is lost.
- {kind: Host, name: h1, fence: [{watchdog: {device: /dev/watchdog}}], status: {role: control}}
- {kind: Host, name: h2, fence: [{watchdog: {device: /dev/watchdog}}], status: {role: control}}
- kind: Service
  name: db
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
