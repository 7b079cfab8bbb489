# Either rack has room for everything.
- {kind: Cluster, placement: {survive: rack}}
- {kind: Host, name: h1, location: {rack: a}, capacity: {memory: 64GiB}, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Host, name: h2, location: {rack: a}, capacity: {memory: 64GiB}, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Host, name: h3, location: {rack: b}, capacity: {memory: 64GiB}, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Host, name: h4, location: {rack: b}, capacity: {memory: 64GiB}, fence: [{watchdog: {device: /dev/watchdog}}]}
- kind: Service
  name: db
  needs: {memory: 48GiB}
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
- kind: Service
  name: search
  needs: {memory: 48GiB}
  resources: [{name: server, process: {command: [/usr/local/bin/search]}}]
