//! Which file each layout goes to.

/// A file of declarations.
pub(super) struct Subject {
    pub(super) module: &'static str,
    pub(super) about: &'static str,
    /// Matches the names of its layouts. The first subject that matches takes a layout.
    pub(super) pattern: &'static str,
}

macro_rules! subjects {
    ($($module:ident: $about:literal $pattern:literal,)*) => {
        pub(super) const SUBJECTS: &[Subject] =
            &[$(Subject { module: stringify!($module), about: $about, pattern: $pattern }),*];
    };
}

subjects! {
    fpga: "The FPGA of Innova adapters" "^fpga_",
    device_memory: "Device memory" "memic|sw_icm|^device_mem_cap",
    general_caps: "The general capability pages and their commands" "hca_cap",
    flow_caps: "Capabilities of flow steering" "^flow_table_(fields|prop|nic_cap|eswitch_cap)|^(wqe_based|parse_graph|header_modify_cap)",
    caps: "The other capability pages" "^(odp|atomic|roce|qos|debug|tls|ipsec|macsec|crypto|esw|e_switch|port_selection|device_event|virtio|adv|per_protocol|vector_calc|shampo|psp)_(.*_)?caps?$|^calc_op|^tlp_",
    events: "Event queues and their entries" "(^|_)(eq|eqc|eqe)(_|$)|event|^cq_error|page_fault|dropped_packet|int_moderation",
    counters: "Counters" "cntrs|counter|statistics|vnic",
    congestion: "Congestion control and scheduling" "cong_|field_select_(r_roce|802)|scheduling|_element$|^element_|rate_limit",
    flow_match: "What flow rules match" "^fte_match|^match_definer|^(ipv[46]|nvgre|gre)_|geneve_tlv|create_match",
    flow_tables: "Flow tables, rules and actions" "flow_|fte|dest_format|reformat|action_|modify_header|aso_ctrl|execute_aso|sampler|sync_steering|^(sw_owner|rtc)_|^vlan$",
    security: "Encryption offloads" "ipsec|macsec|tls_|encryption|dek|kek|crypto|psp|key_spi",
    queue_pairs: "Queue pairs and DC targets" "(^|_)(qp|qpc|dct|dctc|ads|mcg)(_|$)|ud_adrs",
    completion_queues: "Completion queues" "(^|_)(cq|cqc|cqe)(_|$)|(modify|resize)_field_select",
    shared_queues: "Shared receive queues" "srq|rmp|xrq|xrcd|tag_matching",
    work_queues: "Ethernet work queues and transport objects" "(^|_)(sq|rq|wq|rqt|tir|tis)c?(_|$)|rx_hash|transport_domain|delay_drop",
    memory: "Memory keys, user memory and their domains" "mkey|mkc|klm|mtt|umem|uctx|psv|umr_|(^|_)(pd|uar)_|special_contexts",
    vports: "Virtual ports, addresses and link aggregation" "vport|roce_addr|l2_table|lag|mac_address|vlan_layout|pkey|mad_|vxlan|wol_",
    virtualization: "Virtual functions and their migration" "vhca|_sf_|^sf_|esw_functions|function_params|host_params|page_track|vuid|alias",
    port_registers: "Port, buffer and QoS registers" "^(p[a-z]{3,4}|q[a-z]{3,4}|s[a-z]{3,4})_(reg|enhanced|monitor|trouble|access|qos)|^(ets|bin|bufferx|lane|dcbx|ports)_",
    management_registers: "Management and diagnostic registers" "_reg(_|$)|register|^m[a-z]{3}_|resource_dump|set_node|document",
    firmware: "The command interface and the adapter's life cycle" "",
}
