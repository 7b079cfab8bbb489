about: >-
  Only `after` ties three services to each other. As their host is drained, web is down before queue
  stops, and queue before db. They come up elsewhere in the opposite order.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h3]}}
  - {kind: Service, name: queue, after: [db], resources: [{name: server, process: {command: [queue]}}], status: {hosts: [h3]}}
  - {kind: Service, name: web, after: [queue], resources: [{name: server, process: {command: [web]}}], status: {hosts: [h3]}}
script:
  - {at: 3s, do: {command: {host: {host: h3, change: {set_aside: {aside: drained, force: false}}}}}}
until: 6s
