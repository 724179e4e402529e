//! The rules as pure decisions. Nothing here opens a socket.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};

use super::{Ground::*, *};

pub(super) fn plan_rules(allow: Option<&[&str]>, deny: &[&str]) -> Rules {
    let items = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
    Rules { allow: allow.map(items), deny: items(deny), closes_metadata: true }
}

fn judge(rules: &Rules, address: &str, names: &[&str]) -> Result<(), Ground> {
    rules.judge(address.parse().unwrap(), &Vec::from_iter(names.iter().map(ToString::to_string)))
}

#[test]
fn an_item_is_read_as_people_write_it() {
    for (written, meant) in [
        (" *.AmazonAWS.com.:443 ", "*.amazonaws.com:443"),
        ("vault", "vault"),
        ("*:22", "*:22"),
        ("10.2.3.4/16", "10.2.0.0/16"),
        ("10.2.0.0/16:5432", "10.2.0.0/16:5432"),
        ("10.0.0.1:80", "10.0.0.1/32:80"),
        ("fd00::1:443", "fd00::1:443/128"),
        ("[fd00::1]:443", "fd00::1/128:443"),
        ("[fd00::/8]:443", "fd00::/8:443"),
        ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
    ] {
        assert_eq!(written.parse::<Item>().unwrap().to_string(), meant);
    }
}

#[test]
fn a_slip_in_an_item_is_never_taken_for_a_name() {
    let addresses = ["10.0.0.256", "10.*", "10.0.0.0/33", "10.0.0.1-10.0.0.9", "[10.0.0.1"];
    let names = ["", "https://a.example", "a.example/x", "a.*.example", "*example.com", "a b", "a.example,b.example"];
    for slip in addresses.into_iter().chain(names).chain(["a.example:0", "a.example:65536", "a.example:", ":80"]) {
        assert!(slip.parse::<Item>().is_err(), "{slip}");
    }
}

#[test]
fn a_wildcard_covers_the_names_below_its_domain_and_no_others() {
    let rules = plan_rules(Some(&["*.example.com:443"]), &[]);

    for name in ["a.example.com", "A.b.Example.com."] {
        assert_eq!(judge(&rules, "192.0.2.1:443", &[name]), Ok(()));
        assert_eq!(judge(&rules, "192.0.2.1:80", &[name]), Err(NotAllowed));
    }
    for name in ["example.com", "badexample.com", "a.example.com.test"] {
        assert_eq!(judge(&rules, "192.0.2.1:443", &[name]), Err(NotAllowed));
    }
}

#[test]
fn only_an_allow_with_its_very_address_opens_a_metadata_service() {
    let forms = ["169.254.169.254:80", "[::ffff:169.254.169.254]:80", "[64:ff9b::a9fe:a9fe]:80"];
    let others = ["169.254.170.2:80", "168.63.129.16:32526", "[fd00:ec2::254]:80", "[fe80::a9fe:a9fe%2]:80"];
    let name = "metadata.google.internal";
    let wide: [Option<&[&str]>; 4] =
        [None, Some(&["*"]), Some(&["169.254.0.0/16", "0.0.0.0/0", "::/0"]), Some(&[name])];
    let lifted = plan_rules(Some(&["169.254.169.254", "*"]), &[]);

    for address in forms.into_iter().chain(others) {
        for allow in wide {
            assert_eq!(judge(&plan_rules(allow, &[]), address, &[name]), Err(Metadata), "{address} {allow:?}");
        }
        assert_eq!(judge(&lifted, address, &[]).is_ok(), forms.contains(&address));
        assert_eq!(judge(&Rules::default(), address, &[]), Ok(()), "an apply has no such default");
    }
    assert_eq!(judge(&lifted, "192.0.2.1:443", &[]), Ok(()));
    assert_eq!(judge(&plan_rules(Some(&["169.254.169.254:81", "*"]), &[]), forms[0], &[]), Err(Metadata));
    assert_eq!(judge(&plan_rules(None, &[]), "169.254.169.254:53", &[]), Ok(()), "some clouds' DNS is there");
}

#[test]
fn with_an_allow_a_run_looks_up_only_the_names_in_it_unless_the_resolver_is_in_it_too() {
    let look_up =
        |allow, deny, name: &str| plan_rules(allow, deny).judge_lookup("10.0.0.2:53".parse().unwrap(), &[name.into()]);

    assert_eq!(look_up(Some(&["*.a.example:443"]), &[], "x.a.example"), Ok(()));
    assert_eq!(look_up(Some(&["*.a.example:443", "10.2.0.0/16"]), &[], "b.example"), Err(NotAllowed));
    assert_eq!(look_up(Some(&["10.0.0.2:53"]), &[], "b.example"), Ok(()));
    assert_eq!(look_up(None, &["*.a.example"], "x.a.example"), Err(Denied));
    assert_eq!(look_up(None, &["*.a.example:22"], "x.a.example"), Ok(()));
    assert_eq!(look_up(Some(&["a.example"]), &["10.0.0.0/8"], "a.example"), Err(Denied));
}

/// Few enough values that items and addresses often meet.
fn any_ipv4() -> impl Strategy<Value = Ipv4Addr> {
    (select(&[[10, 0, 0], [10, 0, 1], [127, 0, 0], [169, 254, 169]][..]), select(&[1, 2, 254][..]))
        .prop_map(|([a, b, c], d)| Ipv4Addr::new(a, b, c, d))
}

fn any_address() -> impl Strategy<Value = SocketAddr> {
    let ip = prop_oneof![4 => any_ipv4().prop_map(IpAddr::V4), 1 => Just("fd00::1".parse().unwrap())];
    (ip, select(&[53, 80, 443][..])).prop_map(SocketAddr::from)
}

fn any_item() -> impl Strategy<Value = Item> {
    let range = (any_ipv4(), select(&[0, 8, 24, 31, 32][..])).prop_map(|(ip, prefix)| format!("{ip}/{prefix}"));
    let other = select(&["*", "a.example", "*.example", "[fd00::/8]", "[fd00::1]"][..]).prop_map(String::from);
    (prop_oneof![range, other], select(&["", ":80", ":443"][..]))
        .prop_map(|(host, port)| (host + port).parse().unwrap())
}

fn any_rules() -> impl Strategy<Value = Rules> {
    (option::of(vec(any_item(), 0..4)), vec(any_item(), 0..2), any::<bool>())
        .prop_map(|(allow, deny, closes_metadata)| Rules { allow, deny, closes_metadata })
}

fn any_names() -> impl Strategy<Value = Vec<String>> {
    vec(select(&["a.example", "b.example", "c.test"][..]).prop_map(String::from), 0..2)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rules_survive_being_handed_over(rules in any_rules()) {
        prop_assert_eq!(&serde_json::from_str::<Rules>(&serde_json::to_string(&rules)?)?, &rules);
    }

    #[test]
    fn any_text_is_refused_or_reads_back_the_same(text in r"[a-f0-9*.:/\[\] é-]{0,12}") {
        if let Ok(item) = text.parse::<Item>() {
            prop_assert_eq!(item.to_string().parse(), Ok(item));
        }
    }

    #[test]
    fn what_one_deny_refuses_no_other_item_lets_through(
        mut rules in any_rules(), item in any_item(), address in any_address(), names in any_names(),
    ) {
        let alone = Rules { deny: vec![item.clone()], ..Rules::default() }.judge(address, &names);
        let before = rules.judge(address, &names);
        rules.deny.push(item);
        prop_assert_eq!(rules.judge(address, &names), alone.and(before));
    }

    #[test]
    fn an_allow_lets_through_just_what_the_same_items_would_deny(
        items in vec(any_item(), 0..4), address in any_address(), names in any_names(),
    ) {
        let allowing = Rules { allow: Some(items.clone()), ..Rules::default() };
        let denying = Rules { deny: items, ..Rules::default() };
        prop_assert_eq!(allowing.judge(address, &names).is_ok(), denying.judge(address, &names).is_err());
    }

    #[test]
    fn no_other_spelling_of_an_address_is_judged_differently(rules in any_rules(), ip in any_ipv4(), port in 79..82u16) {
        let judge = |ip: IpAddr| rules.judge((ip, port).into(), &[]);
        prop_assert_eq!(judge(ip.to_ipv6_mapped().into()), judge(ip.into()));
        prop_assert_eq!(judge(Ipv4Addr::UNSPECIFIED.into()), judge(Ipv4Addr::LOCALHOST.into()));
    }

    /// The sandbox watches less for such rules.
    #[test]
    fn rules_that_restrict_no_host_refuse_nothing_but_metadata(rules in any_rules(), address in any_address()) {
        prop_assert!(rules.restricts_hosts() || matches!(rules.judge(address, &[]), Ok(()) | Err(Metadata)));
    }
}
