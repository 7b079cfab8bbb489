<!-- Constraints, templates, fencing and a status section, in the spelling of Pacemaker 1.1. -->
<cib validate-with="pacemaker-1.2">
  <configuration>
    <crm_config>
      <cluster_property_set id="options">
        <nvpair id="o1" name="placement-strategy" value="utilization"/>
        <nvpair id="o2" name="batch-limit" value="5"/>
      </cluster_property_set>
    </crm_config>
    <nodes>
      <node id="1" uname="ash">
        <instance_attributes id="a1"><nvpair id="a2" name="disk" value="ssd"/></instance_attributes>
        <utilization id="u1"><nvpair id="u2" name="cpu" value="4"/></utilization>
      </node>
      <node id="2" uname="elm">
        <utilization id="u3"><nvpair id="u4" name="cpu" value="4"/></utilization>
      </node>
      <node id="3" uname="oak">
        <instance_attributes id="a3"><nvpair id="a4" name="standby" value="on"/></instance_attributes>
      </node>
    </nodes>
    <resources>
      <template id="dummy" class="ocf" provider="heartbeat" type="Dummy"/>
      <primitive id="strip" class="stonith" type="fence_apc">
        <instance_attributes id="s1">
          <nvpair id="s2" name="pcmk_host_map" value="ash:1,2;elm:3"/>
          <nvpair id="s3" name="passwd" value="s3same &amp; more"/>
        </instance_attributes>
      </primitive>
      <master id="store">
        <primitive id="copy" class="ocf" provider="pacemaker" type="Stateful"/>
      </master>
      <primitive id="address" template="dummy"/>
      <primitive id="report" template="dummy">
        <utilization id="u5"><nvpair id="u6" name="cpu" value="2"/></utilization>
      </primitive>
      <primitive id="mail" class="systemd" type="postfix"/>
      <clone id="cache"><primitive id="memo" class="lsb" type="memcached"/></clone>
    </resources>
    <constraints>
      <rsc_colocation id="c1" rsc="address" with-rsc="store" with-rsc-role="Master" score="INFINITY"/>
      <rsc_colocation id="c2" rsc="mail" with-rsc="report" score="-INFINITY"/>
      <rsc_order id="r1" symmetrical="false">
        <resource_set id="r2"><resource_ref id="cache"/><resource_ref id="report"/></resource_set>
      </rsc_order>
      <rsc_location id="l1" rsc="report">
        <rule id="l2" score="-INFINITY"><expression id="l3" attribute="disk" operation="not_defined"/></rule>
      </rsc_location>
      <rsc_ticket id="t1" rsc="mail" ticket="site"/>
    </constraints>
  </configuration>
  <status>
    <node_state id="1" uname="ash" in_ccm="true" crmd="online"/>
    <node_state id="2" uname="elm" in_ccm="true" crmd="online">
      <transient_attributes id="t2">
        <instance_attributes id="t3"><nvpair id="t4" name="master-copy" value="10"/></instance_attributes>
      </transient_attributes>
      <lrm id="2"><lrm_resources>
        <lrm_resource id="copy:1"><lrm_rsc_op id="p1" operation="promote" call-id="4" rc-code="0"/></lrm_resource>
      </lrm_resources></lrm>
    </node_state>
    <node_state id="3" uname="oak" in_ccm="true" crmd="online"/>
  </status>
</cib>
