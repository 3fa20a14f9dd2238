use devx_cmds::route::Kind;

use super::{Call, Script, Session};

fn parse(text: &str) -> Script {
    Script::parse(text.as_bytes()).unwrap()
}

fn inbox(text: &str) -> Vec<u8> {
    parse(text).steps()[0].preview().unwrap()
}

#[test]
fn values_land_in_their_bytes() {
    assert_eq!(inbox("QUERY_HCA_CAP op_mod=0x1f"), [1, 0, 0, 0, 0, 0, 0, 0x1f, 0, 0, 0, 0, 0, 0, 0, 0]);
    let qp = inbox("CREATE_QP st=ud primary_address_path.rgid_rip=10.0.0.1 pas[1]=0x2000");
    assert_eq!((qp.len(), qp[25], &qp[74..80], qp[286]), (288, 2, &[0xff, 0xff, 10, 0, 0, 1][..], 0x20));
}

#[test]
fn spacing_line_endings_and_encodings_do_not_matter() {
    let clean = "td = ALLOC_TRANSPORT_DOMAIN\nCREATE_TIS ctx.transport_domain=$td ctx.prio=3\n";
    let untidy = "\u{feff}td=alloc_transport_domain # one\r\n\tCREATE_TIS\u{a0} transport_domain = $td \\ \r\n prio =3;";
    let wide: Vec<u8> = untidy.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for other in [untidy.as_bytes(), &wide, clean.replace('\n', "\r").as_bytes()] {
        assert_eq!(Script::parse(other).unwrap(), parse(clean));
    }
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    for (text, expected) in [
        (
            "NOP\nQUERY_HCA_CPA",
            "line 2: there is no command named `QUERY_HCA_CPA`; did you mean QUERY_HCA_CAP",
        ),
        ("QUERY_HCA_CAP opmod=1", "did you mean op_mod"),
        ("QUERY_HCA_CAP op_mod=0x10000", "does not fit query_hca_cap_in.op_mod"),
        ("QUERY_HCA_CAP op_mod=1 op_mod=2", "set twice"),
        ("QUERY_HCA_CAP op_mod", "is not field=value"),
        ("QUERY_HCA_CAP opcode=0x109", "the opcode comes from"),
        ("CREATE_QP rlid=1", "qpc.primary_address_path.rlid or qpc.secondary_address_path.rlid"),
        ("CREATE_QP pas[9000]=1", "beyond the 65535 bytes"),
        ("pd = ALLOC_PD; CREATE_QP qpc.pd=$pdn", "did you mean pd?"),
        ("n = NOP; CREATE_QP qpc.pd=$n", "NOP gives no object number"),
        ("# nothing", "no command"),
        ("NOP \x1b[2J=1", "\\u{1b}"),
    ] {
        let message = Script::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn only_plain_queries_are_without_risk() {
    let risk = |text: &str| parse(text).steps().last().unwrap().risk();
    assert_eq!([risk("QUERY_HCA_CAP"), risk("QUERY_VPORT_COUNTER clear=0"), risk("QUERY_QP")], [None; 3]);
    for (text, expected) in [
        ("ALLOC_PD", "not a query"),
        ("ACCESS_REG", "kernel passes"),
        ("QUERY_VPORT_COUNTER clear=1", "resets counters"),
        ("n = NOP; QUERY_VPORT_COUNTER clear=$n.status", "resets counters"),
        ("QUERY_VUID", "0xb00"),
        ("0xcff", "0xb00"),
        ("QUERY_GENERAL_OBJECT vhca_tunnel_id=1", "tunnelled"),
    ] {
        assert!(risk(text).unwrap().contains(expected), "{text}");
    }
}

#[test]
fn a_query_goes_to_the_object_that_it_names() {
    let script = parse("a = CREATE_TIR; b = CREATE_TIR; CREATE_TIS; QUERY_TIR tirn=$a; QUERY_TIR tirn=9");
    let mut session = Session::new(&script);
    for number in [5, 6, 5] {
        assert!(matches!(session.next_call(), Some(Ok((_, Call::Command { route: Kind::Create, .. })))));
        session.replied(&[0, 0, 0, 0, 0, 0, 0, 0, 0xee, 0, 0, number, 0, 0, 0, 0]);
    }
    let (_, Call::Command { route, object, inbox, .. }) = session.next_call().unwrap().unwrap() else {
        panic!()
    };
    assert_eq!((route, object, &inbox[8..12]), (Kind::Query, Some(0), &[0, 0, 0, 5][..]));
    session.replied(&[0; 16]);
    assert!(session.next_call().unwrap().unwrap_err().to_string().contains("create it in an earlier step"));
}
