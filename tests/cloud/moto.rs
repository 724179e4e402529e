//! What an administrator would see and do in moto's one account.

use percent_encoding::percent_decode_str;
use regex::Regex;

pub use crate::kit::moto::Moto;
use crate::{
    iam::Role,
    kit::http::{self, CLIENT},
};

pub const REGION: &str = "us-east-1";

impl Moto {
    pub fn create_bucket(&self, name: &str) {
        send("s3", CLIENT.put(format!("{}/{name}", self.url)));
    }

    pub fn buckets(&self) -> Vec<String> {
        elements(&send("s3", CLIENT.get(&self.url)), "Name")
    }

    /// A role with its inline policy, which is named `terrace`.
    pub fn role(&self, name: &str) -> Role {
        let role = self.iam("GetRole", &[("RoleName", name)]);
        let policy = self.iam("GetRolePolicy", &[("RoleName", name), ("PolicyName", "terrace")]);
        let document = |xml, element| {
            let text = elements(xml, element).remove(0).replace("&quot;", "\"").replace("&#34;", "\"");
            serde_json::from_str(&percent_decode_str(&text).decode_utf8_lossy()).unwrap()
        };
        Role {
            arn: elements(&role, "Arn").remove(0),
            trust_policy: document(&role, "AssumeRolePolicyDocument"),
            inline_policy: document(&policy, "PolicyDocument"),
        }
    }

    pub fn policies_attached_to(&self, role: &str) -> Vec<String> {
        elements(&self.iam("ListAttachedRolePolicies", &[("RoleName", role)]), "PolicyName")
    }

    pub fn keys_in(&self, bucket: &str) -> Vec<String> {
        elements(&send("s3", CLIENT.get(format!("{}/{bucket}?list-type=2", self.url))), "Key")
    }

    /// The VPC with this `Name` tag.
    pub fn vpc(&self, name: &str) -> Option<Vpc> {
        let xml = self.ec2("DescribeVpcs", &[("Filter.1.Name", "tag:Name"), ("Filter.1.Value.1", name)]);
        Some(Vpc { id: elements(&xml, "vpcId").pop()?, cidr_block: elements(&xml, "cidrBlock").pop()? })
    }

    pub fn security_group(&self, name: &str) -> Option<SecurityGroup> {
        let xml = self.ec2("DescribeSecurityGroups", &[("Filter.1.Name", "group-name"), ("Filter.1.Value.1", name)]);
        let mut open_ports: Vec<u16> = elements(&xml, "fromPort").iter().map(|port| port.parse().unwrap()).collect();
        open_ports.sort();
        Some(SecurityGroup { id: elements(&xml, "groupId").pop()?, vpc_id: elements(&xml, "vpcId").pop()?, open_ports })
    }

    pub fn open_ssh_to_the_world(&self, group: &SecurityGroup) {
        let rule = [
            ("GroupId", group.id.as_str()),
            ("IpPermissions.1.IpProtocol", "tcp"),
            ("IpPermissions.1.FromPort", "22"),
            ("IpPermissions.1.ToPort", "22"),
            ("IpPermissions.1.IpRanges.1.CidrIp", "0.0.0.0/0"),
        ];
        self.ec2("AuthorizeSecurityGroupIngress", &rule);
    }

    fn ec2(&self, action: &str, parameters: &[(&str, &str)]) -> String {
        self.call("ec2", "2016-11-15", action, parameters)
    }

    fn iam(&self, action: &str, parameters: &[(&str, &str)]) -> String {
        self.call("iam", "2010-05-08", action, parameters)
    }

    fn call(&self, service: &str, version: &str, action: &str, parameters: &[(&str, &str)]) -> String {
        let form = [&[("Action", action), ("Version", version)], parameters].concat();
        send(service, CLIENT.post(&self.url).form(&form))
    }
}

#[derive(Debug, PartialEq)]
pub struct Vpc {
    pub id: String,
    pub cidr_block: String,
}

#[derive(Debug, PartialEq)]
pub struct SecurityGroup {
    pub id: String,
    pub vpc_id: String,
    pub open_ports: Vec<u16>,
}

/// moto verifies no signature, but learns the service and the region from the signature's scope.
fn send(service: &str, request: reqwest::RequestBuilder) -> String {
    let scope = format!("administrator/20260101/{REGION}/{service}/aws4_request");
    let signature = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=none");
    let reply = http::send(request.header("authorization", signature));
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.text()
}

/// The text of each XML element with this name.
pub fn elements(xml: &str, name: &str) -> Vec<String> {
    let element = Regex::new(&format!("<{name}>([^<]*)</{name}>")).unwrap();
    element.captures_iter(xml).map(|found| found[1].to_owned()).collect()
}
