//! moto, a stand-in for AWS's services.

use std::{
    net::{TcpStream, UdpSocket},
    process::{Child, Stdio},
};

use super::{server::reserve_port, tools, wait_until};

pub struct Moto {
    pub url: String,
    process: Child,
    _port: UdpSocket,
}

impl Moto {
    pub fn start() -> Self {
        let port = reserve_port();
        let address = port.local_addr().unwrap();
        let program = tools::project(".tools/moto/bin/moto_server");
        let mut command = tools::command(program.to_str().unwrap());
        command.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
        command.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false").env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true");
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let moto = Self { url: format!("http://{address}"), process: command.spawn().unwrap(), _port: port };
        wait_until("moto to listen", || TcpStream::connect(address).is_ok());
        moto
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
