# A Heat template for Valet: two pairs, each on one host, in different racks.
heat_template_version: 2015-04-30
parameters:
  flavour: {type: string, default: m1.small}
resources:
  east: {type: pair.yaml, properties: {flavour: {get_param: flavour}}}
  west: {type: pair.yaml, properties: {flavour: {get_param: flavour}}}
  east_pair:
    type: ATT::Valet::GroupAssignment
    properties: {group_type: affinity, level: host, resources: [{get_resource: east}]}
  west_pair:
    type: ATT::Valet::GroupAssignment
    properties: {group_type: affinity, level: host, resources: [{get_resource: west}]}
  pairs:
    type: ATT::Valet::GroupAssignment
    properties:
      group_type: diversity
      level: rack
      resources: [{get_resource: east_pair}, {get_resource: west_pair}]
