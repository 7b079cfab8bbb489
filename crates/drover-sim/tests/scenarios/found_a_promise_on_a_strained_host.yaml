about: A host runs short of memory just as a new group is given room on it.
seed: 1
hosts: {"h1":"control","h3":"control","h4":"control"}
specs:
  - {"capacity":{"slots":"3"},"fence":[{"agent":"fence_sim","timeout":"10s"}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r1"},"name":"h1"}
  - {"capacity":{"slots":"2"},"fence":[{"agent":"fence_sim","timeout":"10s"}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r2"},"name":"h3"}
  - {"capacity":{"slots":"3"},"fence":[{"agent":"fence_sim","timeout":"10s"}],"kind":"Host","location":{"rack":"r0"},"name":"h4"}
  - {"kind":"Service","name":"s0","needs":{"slots":"2"},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}
  - {"kind":"Service","name":"s1","needs":{"slots":"1"},"placement":{"dislikes":["s0"],"hosts":["h5","h4"]},"priority":1,"replicas":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","2"]},"timeout":{"start":"6s","stop":"6s"}}],"topology":"flex"}
  - {"kind":"Service","name":"s3","needs":{"slots":"2"},"priority":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}]}
script:
  - {"at":"8s","do":"memory_short","for":"14495ms","host":"addressee","when":"start"}
  - {"at":"19500ms","do":{"command":{"fence":{"confirm":false,"host":"h1"}}}}
  - {"at":"30s","do":{"driver":{"action":"stop","conduct":"hang"}},"service":"s1","when":"commit"}
  - {"at":"35s","do":"memory_short","host":"actor","when":"commit"}
  - {"at":"35828ms","do":{"command":{"apply":{"specs":[{"kind":"Group","level":"host","members":["s1","s3"],"name":"g1","rule":"together"}]}}}}
until: "42s"
heal: true

