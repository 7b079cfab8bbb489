about: No layout keeps all of these rules, so nothing moves for their sake again and again.
seed: 13529
hosts: {"h2":"control","h3":"control"}
specs:
  - {"capacity":{"slots":"3"},"kind":"Host","location":{"rack":"r1"},"name":"h2"}
  - {"capacity":{"slots":"3"},"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r2"},"name":"h3"}
  - {"kind":"Service","name":"s0","needs":{"slots":"1"},"priority":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","1"]},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}
  - {"evictable":true,"kind":"Service","name":"s1","needs":{"slots":"2"},"priority":1,"replicas":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"topology":"flex"}
  - {"evictable":true,"kind":"Service","name":"s2","needs":{"slots":"1"},"placement":{"avoids":["s1"]},"priority":1,"replicas":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"topology":"flex"}
  - {"kind":"Group","level":"host","members":["s0","s2"],"name":"g1","rule":"together"}
script:
  - {"at":"31s","do":{"command":{"apply":{"specs":[{"kind":"Service","name":"s1","needs":{"slots":"1"},"placement":{"requires":["s0"]},"priority":2,"replicas":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}},{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","1"]},"timeout":{"start":"6s","stop":"6s"}}],"topology":"flex"}]}}}}
until: "37376ms"
heal: true

