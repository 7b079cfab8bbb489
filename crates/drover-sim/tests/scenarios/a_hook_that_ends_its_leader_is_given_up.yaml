about: The daemon dies under each run of a post-hook. After three runs the job goes on without it.
hosts: {h1: control}
specs:
  - {kind: Service, name: web, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Hook, name: bounce, phase: post, 'on': [service.stop], command: [hang], timeout: 20s}
script:
  - {at: 2s, do: {command: {stop: {service: web}}}}
  - {at: 4s, do: kill_daemon}
  - {at: 8s, do: kill_daemon}
  - {at: 12s, do: kill_daemon}
until: 20s
