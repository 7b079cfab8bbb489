about: >-
  db has failed to start again, so it runs nowhere. While its stop waits for web, app is frozen. The job
  says so and ends, and does not keep its locks for ever.
hosts: {h1: control}
specs:
  - {kind: Service, name: db, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: app, after: [db], resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: web, after: [app], resources: [{name: server, process: {command: [serve]}, timeout: {stop: 3s}}]}
script:
  - {at: 2s, do: {driver: {action: start, conduct: fail}}, service: db}
  - {at: 2s, do: {command: {restart: {service: db}}}}
  - {at: 4s, do: {driver: {action: stop, conduct: late}}, service: web}
  - {at: 5s, do: {command: {stop: {service: db}}}}
  - {at: 5050ms, do: {command: {freeze: {service: app}}}}
until: 15s
