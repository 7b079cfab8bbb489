about: A member of a group has failed on every host that takes the group, and shows that it will be tried again.
seed: 44237
hosts: {"h1":"control","h2":"control","h3":"control"}
specs:
  - {"after_fence":"stay_off","hold_for":"15s","kind":"Cluster","lease":"6s","placement":{"policy":"least_loaded"},"restart_grace":"12s","retry_after":"20s"}
  - {"capacity":{"slots":"3"},"fence":[{"agent":"fence_sim","timeout":"10s"}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r2"},"name":"h1"}
  - {"capacity":{"slots":"1"},"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r0"},"name":"h2"}
  - {"capacity":{"slots":"3"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r0"},"name":"h3"}
  - {"evictable":true,"kind":"Service","name":"s0","needs":{"slots":"1"},"placement":{"hosts":["h3","h2"]},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}]}
  - {"evictable":true,"kind":"Service","name":"s1","needs":{"slots":"1"},"priority":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","1"]},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}
  - {"after":["s1"],"kind":"Service","name":"s2","needs":{"slots":"1"},"priority":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}
  - {"kind":"Group","level":"host","members":["s1","s2"],"name":"g1","rule":"together"}
script:
  - {"at":"0s","do":{"command":{"move":{"from":null,"service":"s2","to":"h3"}}}}
  - {"at":"22s","do":{"command":{"stop":{"service":"s0"}}},"when":"ack"}
  - {"at":"26s","do":{"driver":{"action":"start","conduct":"fail"}},"service":"s2","when":"orders"}
  - {"at":"27s","do":{"command":{"move":{"from":null,"service":"s1","to":"h1"}}}}
until: "42s"
heal: true

