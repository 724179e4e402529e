use crate::kit::{
    github::{WEBHOOK_SECRET, signature},
    http::{self, CLIENT},
    prelude::*,
};

fn post(server: &Server, guid: &str, secret: Option<&str>, body: impl Into<Vec<u8>>) -> u16 {
    let body = body.into();
    let mut request = CLIENT.post(format!("{}/webhook", server.url()));
    if let Some(secret) = secret {
        request = request.header("x-hub-signature-256", signature(secret, &body));
    }
    http::send(request.header("x-github-event", "ping").header("x-github-delivery", guid).body(body)).status
}

fn stored(world: &World) -> Vec<String> {
    let rows =
        world.database.rows("SELECT guid || ' ' || convert_from(payload, 'utf8') AS line FROM deliveries ORDER BY seq");
    rows.iter().map(|row| row["line"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn only_signed_json_is_stored_and_only_once() {
    let world = World::create();
    let server = world.server().role("web").start();
    let signed = |guid, body: &[u8]| post(&server, guid, Some(WEBHOOK_SECRET), body);

    assert_eq!(post(&server, "unsigned", None, "{}"), 401);
    assert_eq!(post(&server, "missigned", Some("another secret"), "{}"), 401);
    assert_eq!(signed("broken", b"{not json"), 400);
    assert_eq!(signed("binary", b"\"\xff\""), 400);
    assert_eq!(signed("", b"{}"), 400);
    assert_eq!(signed("json", br#"{"a": 1}"#), 202);
    assert_eq!(signed("json", br#"{"a": 2}"#), 202);
    assert_eq!(signed("form", b"payload=%7B%22a%22%3A+%22%C3%A9%22%7D"), 202);
    assert_eq!(stored(&world), [r#"json {"a": 1}"#, r#"form {"a": "é"}"#]);
}

#[test]
fn each_delivery_of_a_burst_is_stored_once_before_it_is_acknowledged() {
    let world = World::create();
    let server = world.server().role("web").start();
    let line = |number: usize| format!("burst-{number:03} [{number}]");
    std::thread::scope(|senders| {
        for sender in 0..16 {
            let (world, server) = (&world, &server);
            // Two senders have the same deliveries, so that doubles arrive together.
            senders.spawn(move || {
                for number in (sender / 2..80).step_by(8) {
                    let guid = format!("burst-{number:03}");
                    assert_eq!(post(server, &guid, Some(WEBHOOK_SECRET), format!("[{number}]")), 202);
                    assert!(stored(world).contains(&line(number)));
                }
            });
        }
    });
    let mut stored = stored(&world);
    stored.sort();
    assert_eq!(stored, Vec::from_iter((0..80).map(line)));
}

#[test]
fn a_delivery_may_be_25_mb_and_no_more() {
    use std::io::{Read, Write};

    let world = World::create();
    let server = world.server().role("web").start();
    assert_eq!(post(&server, "largest", Some(WEBHOOK_SECRET), format!("{{}}{}", " ".repeat((25 << 20) - 2))), 202);

    // It is refused for its stated length, before any of it is sent.
    let mut stream = std::net::TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
    write!(stream, "POST /webhook HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n", (25 << 20) + 1).unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[test]
fn without_a_secret_no_signature_passes() {
    let world = World::create();
    let server = world.server().role("web").env("TERRACE_WEBHOOK_SECRET", " ").start();
    assert_eq!(post(&server, "one", Some(""), "{}"), 401);
    wait_until("the warning", || server.log().contains("TERRACE_WEBHOOK_SECRET is not set"));
}

#[test]
fn nothing_is_acknowledged_while_the_database_is_away() {
    let world = World::with_own_cluster();
    let server = world.server().role("web").start();
    world.database.cluster.stop();
    assert_eq!(post(&server, "one", Some(WEBHOOK_SECRET), "{}"), 503);
    assert_eq!((server.get("/healthz").status, server.get("/readyz").status), (200, 503));
    assert!(server.get("/metrics").text().contains("\nterrace_database_up 0\n"));

    world.database.cluster.start();
    assert_eq!(post(&server, "one", Some(WEBHOOK_SECRET), "{}"), 202);
    assert_eq!(server.get("/readyz").status, 200);
}

#[test]
fn stalled_requests_take_little_memory_delay_no_delivery_and_are_dropped() {
    use std::io::{Read, Write};

    let world = World::create();
    let server = world.server().role("web").start();
    let stall = |start: &[u8]| {
        let mut stream = std::net::TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
        // The server may drop the connection at any point.
        let _ = stream.write_all(start);
        stream
    };
    let unsigned =
        format!("POST /webhook HTTP/1.1\r\nhost: test\r\nx-hub-signature-256: sha256={}\r\n", "0".repeat(64));
    let heads = ["content-length: 20000000\r\n\r\n", "transfer-encoding: chunked\r\n\r\n1312d00\r\n"];
    let before = server.memory("VmHWM").unwrap();

    let mut half_sent = stall(unsigned.as_bytes());
    let stalled =
        (0..100).map(|number| stall(&[unsigned.as_bytes(), heads[number % 2].as_bytes(), &[b'x'; 3 << 20]].concat()));
    let _stalled = Vec::from_iter(stalled);

    assert_eq!(post(&server, "real", Some(WEBHOOK_SECRET), format!("{{}}{}", " ".repeat(2 << 20))), 202);
    assert!(server.memory("VmHWM").unwrap() - before < 50.0);
    half_sent.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    half_sent.read_to_end(&mut Vec::new()).expect("the server hangs up");
}
