//! Stands between a run and one of the machine's resolvers, to keep back the questions that the rules refuse, and to
//! learn from the answers which addresses belong to a name.

use std::{
    io::{self, Read as _, Write as _},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    sync::Arc,
    thread,
    time::Duration,
};

use simple_dns::{Packet, PacketFlag, RCODE, rdata::RData};

use super::{Guard, guard::Protocol, item::is_host_name};

const TIMEOUT: Duration = Duration::from_secs(5);
/// How many questions over UDP can be under way at once.
const UDP_THREADS: usize = 8;
const LARGEST_DATAGRAM: usize = 65_535;

/// What became of a question.
pub(super) enum Reply {
    Answered(Vec<u8>),
    /// Holds a reply that says that the name does not exist, which makes libraries try their next search domain.
    Refused(Vec<u8>),
}

impl Reply {
    fn bytes(&self) -> &[u8] {
        let (Self::Answered(bytes) | Self::Refused(bytes)) = self;
        bytes
    }
}

#[derive(Clone)]
pub(super) struct Relay {
    pub guard: Arc<Guard>,
    pub resolver: SocketAddr,
    pub protocol: Protocol,
}

impl Relay {
    /// Answers on loopback for as long as this process lives, and gives the address.
    pub fn start(self) -> io::Result<SocketAddr> {
        let ip: IpAddr = match self.resolver.ip() {
            // Some libraries check that an answer comes from the address that they asked, whatever the port.
            ip if ip.is_loopback() => ip,
            IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        match self.protocol {
            Protocol::Udp => {
                let socket = Arc::new(UdpSocket::bind((ip, 0))?);
                for _ in 0..UDP_THREADS {
                    let (relay, socket) = (self.clone(), socket.clone());
                    thread::Builder::new().spawn(move || relay.serve_udp(&socket))?;
                }
                socket.local_addr()
            }
            Protocol::Tcp => {
                let listener = TcpListener::bind((ip, 0))?;
                let address = listener.local_addr()?;
                let serve = move || listener.incoming().flatten().for_each(|client| drop(self.serve_tcp(&client)));
                thread::Builder::new().spawn(serve).map(|_| address)
            }
        }
    }

    /// A question that fails gets no reply, as if it were lost, and the client asks again.
    fn serve_udp(&self, socket: &UdpSocket) {
        let mut query = vec![0; LARGEST_DATAGRAM];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let _ = self.ask(&query[..length]).and_then(|reply| socket.send_to(reply.bytes(), client));
        }
    }

    /// Ends with an error when the client hangs up or falls silent.
    fn serve_tcp(&self, client: &TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(TIMEOUT))?;
        client.set_write_timeout(Some(TIMEOUT))?;
        loop {
            write_framed(client, self.ask(&read_framed(client)?)?.bytes())?;
        }
    }

    /// Passes the question on if the rules allow it, and takes note of the answer before the run can act on it.
    pub fn ask(&self, query: &[u8]) -> io::Result<Reply> {
        let packet = Packet::parse(query).map_err(io::Error::other)?;
        let [question] = &packet.questions[..] else { return Err(io::ErrorKind::InvalidData.into()) };
        let name = question.qname.to_string();
        // A dot within a label would let the name pass for one of another domain.
        let is_plain = is_host_name(&name) && name.split('.').count() == question.qname.get_labels().len();
        if !is_plain || !self.guard.allows_lookup(self.resolver, &name) {
            return no_such_name(packet).map(Reply::Refused);
        }
        let answer = self.forward(query)?;
        self.guard.learn(&name, &addresses_in(&answer));
        Ok(Reply::Answered(answer))
    }

    fn forward(&self, query: &[u8]) -> io::Result<Vec<u8>> {
        match self.protocol {
            Protocol::Udp => {
                let any: IpAddr =
                    if self.resolver.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
                let socket = UdpSocket::bind((any, 0))?;
                socket.connect(self.resolver)?;
                socket.set_read_timeout(Some(TIMEOUT))?;
                socket.send(query)?;
                let mut answer = vec![0; LARGEST_DATAGRAM];
                let length = socket.recv(&mut answer)?;
                answer.truncate(length);
                Ok(answer)
            }
            Protocol::Tcp => {
                let stream = TcpStream::connect_timeout(&self.resolver, TIMEOUT)?;
                stream.set_read_timeout(Some(TIMEOUT))?;
                write_framed(&stream, query)?;
                read_framed(&stream)
            }
        }
    }
}

fn no_such_name(query: Packet<'_>) -> io::Result<Vec<u8>> {
    let mut reply = query.into_reply();
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    *reply.rcode_mut() = RCODE::NameError;
    reply.build_bytes_vec().map_err(io::Error::other)
}

/// The addresses at the end of the answer's aliases.
fn addresses_in(answer: &[u8]) -> Vec<IpAddr> {
    let records = Packet::parse(answer).map(|packet| packet.answers).unwrap_or_default();
    let address = |data| match data {
        RData::A(record) => Some(Ipv4Addr::from(record.address).into()),
        RData::AAAA(record) => Some(Ipv6Addr::from(record.address).into()),
        _ => None,
    };
    records.into_iter().filter_map(|record| address(record.rdata)).collect()
}

/// Over TCP, each message follows its length.
fn read_framed(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).map(|()| message)
}

fn write_framed(mut stream: &TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver};

    use simple_dns::{CLASS, Name, Question, ResourceRecord, TYPE, rdata::A};

    use super::*;
    use crate::runner::network::{Attempt, NameService, tests::plan_rules};

    const ANSWERED: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 77);

    fn query(name: &str) -> Vec<u8> {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(Name::new(name).unwrap(), TYPE::A.into(), CLASS::IN.into(), false));
        query.build_bytes_vec().unwrap()
    }

    /// A resolver on loopback that gives every name one address, with the names that it is asked for.
    fn resolver(protocol: Protocol) -> (SocketAddr, Receiver<String>) {
        let (note, asked) = mpsc::channel();
        let answer = move |query: &[u8]| {
            let mut reply = Packet::parse(query).unwrap().into_reply();
            note.send(reply.questions[0].qname.to_string()).unwrap();
            let record = RData::A(A { address: ANSWERED.into() });
            reply.answers.push(ResourceRecord::new(Name::new("alias.test").unwrap(), CLASS::IN, 5, record));
            reply.build_bytes_vec().unwrap()
        };
        let (udp, tcp) = (UdpSocket::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = if protocol == Protocol::Udp { udp.local_addr() } else { tcp.local_addr() };
        thread::spawn(move || {
            loop {
                if protocol == Protocol::Udp {
                    let mut query = [0; 512];
                    let (length, client) = udp.recv_from(&mut query).unwrap();
                    udp.send_to(&answer(&query[..length]), client).unwrap();
                } else {
                    let client = tcp.accept().unwrap().0;
                    write_framed(&client, &answer(&read_framed(&client).unwrap())).unwrap();
                }
            }
        });
        (address.unwrap(), asked)
    }

    #[test]
    fn an_address_opens_once_an_allowed_name_has_led_to_it_and_other_questions_never_leave() {
        for protocol in [Protocol::Udp, Protocol::Tcp] {
            let ((resolver, asked), (report, refusals)) = (resolver(protocol), mpsc::channel());
            let service = NameService { resolvers: vec![resolver], search: vec!["corp".into()], hosts: Vec::new() };
            let rules = plan_rules(Some(&["*.cloud.test:443"]), &[]);
            let guard = Guard::new(rules, service, move |refusal| report.send(refusal.attempt).unwrap());
            let relay = guard.admit_connection(resolver, protocol).unwrap();
            let client = Relay { guard: guard.clone(), resolver: relay, protocol };
            let look_up = |name| Packet::parse(&client.forward(&query(name)).unwrap()).unwrap().rcode();
            let is_open = |port| guard.admit_connection((ANSWERED, port).into(), Protocol::Tcp).is_ok();

            assert_eq!((look_up("secret.other.test.corp"), is_open(443)), (RCODE::NameError, false));
            assert!(guard.admit_datagram(resolver, &query("secret.other.test")).is_err());
            assert_eq!((look_up("s3.cloud.test"), is_open(443), is_open(22)), (RCODE::NoError, true, false));

            assert_eq!(Vec::from_iter(asked.try_iter()), ["s3.cloud.test"]);
            assert_eq!(refusals.try_recv(), Ok(Attempt::Lookup("secret.other.test".into())));
        }
    }
}
