about: >-
  web comes after app, which is frozen and comes after db. The stop of db is refused before web has
  gone down for nothing. Once app is stopped by name, it goes through.
hosts: {h1: control}
specs:
  - {kind: Service, name: db, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: app, after: [db], resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: web, after: [app], resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 2s, do: {command: {freeze: {service: app}}}}
  - {at: 3s, do: {command: {stop: {service: db}}}}
  - {at: 5s, do: {command: {stop: {service: app}}}}
  - {at: 7s, do: {command: {stop: {service: db}}}}
until: 9s
