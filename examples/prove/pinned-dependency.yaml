# The shop can run anywhere, but needs a licence server that can run only on h1.
- {kind: Host, name: h1, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Host, name: h2, fence: [{watchdog: {device: /dev/watchdog}}]}
- {kind: Host, name: h3, fence: [{watchdog: {device: /dev/watchdog}}]}
- kind: Service
  name: licence
  placement: {hosts: [h1]}
  survive: []
  resources: [{name: server, process: {command: [/usr/local/bin/licence]}}]
- kind: Service
  name: shop
  after: [licence]
  resources: [{name: server, process: {command: [/usr/local/bin/shop]}}]
