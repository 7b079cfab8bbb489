# Nested in stack.yaml.
heat_template_version: 2015-04-30
parameters:
  flavour: {type: string}
resources:
  app: {type: OS::Nova::Server, properties: {flavor: {get_param: flavour}}}
  db: {type: OS::Nova::Server, properties: {flavor: {get_param: flavour}}}
