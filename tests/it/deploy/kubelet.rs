//! Does for the rendered pod what a kubelet would, with the real binary in place of the image.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::helm::Rendered;
use crate::support::{Instance, Output, output, scratch, tidemark};

/// Each Secret's entries, by its name.
pub type Secrets = BTreeMap<&'static str, BTreeMap<&'static str, String>>;

pub struct Pod {
    pub container: Value,
    /// Stands for the container's `/`.
    root: TempDir,
    secrets: Secrets,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

impl Pod {
    /// Lays out the pod's volumes.
    pub fn new(rendered: &Rendered, secrets: &Secrets) -> Self {
        Self::of(rendered.pod(), rendered, secrets)
    }

    /// The same for any pod's template.
    pub fn of(template: &Value, rendered: &Rendered, secrets: &Secrets) -> Self {
        let spec = &template["spec"];
        let pod = Self { container: spec["containers"][0].clone(), root: scratch(), secrets: secrets.clone() };
        for mount in list(&pod.container["volumeMounts"]) {
            let dir = pod.root.path().join(&text(&mount["mountPath"])[1..]);
            fs::create_dir_all(&dir).unwrap();
            let write = |name: &str, content: &str| fs::write(dir.join(name), content).unwrap();
            let volume = list(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            for source in list(&volume["projected"]["sources"]) {
                let Some(secret) = source.get("secret") else {
                    let map = rendered.named("ConfigMap", text(&source["configMap"]["name"]));
                    map["data"].as_object().unwrap().iter().for_each(|(name, content)| write(name, text(content)));
                    continue;
                };
                let entries = &secrets[text(&secret["name"])];
                match secret.get("items") {
                    Some(items) => {
                        list(items).for_each(|item| write(text(&item["path"]), &entries[text(&item["key"])]))
                    }
                    None => entries.iter().for_each(|(name, content)| write(name, content)),
                }
            }
        }
        pod
    }

    /// Starts the container's command. A test listens on loopback only, so that one argument is changed.
    pub fn start(&self) -> Instance {
        let listen = format!("--listen=0.0.0.0:{}", self.container["ports"][0]["containerPort"]);
        let mut args: Vec<_> = list(&self.container["args"]).map(text).collect();
        *args.iter_mut().find(|arg| **arg == listen).expect("it listens on the pod's port") = "--listen=127.0.0.1:0";
        Instance::spawn("the pod", self.exec(&args))
    }

    /// Runs a Job's command to its end.
    pub fn finish(&self) -> Output {
        output(self.exec(&Vec::from_iter(list(&self.container["args"]).map(text))), "")
    }

    /// The binary with the container's environment and no other, as under `kubectl exec`.
    pub fn exec(&self, args: &[&str]) -> Command {
        let mut command = tidemark(&[]);
        let mut args: Vec<_> = args.iter().map(|arg| self.rooted(arg)).collect();
        command.env_clear().current_dir(&self.root);
        for variable in list(&self.container["env"]) {
            let from = &variable["valueFrom"];
            let value = match from.get("secretKeyRef") {
                Some(entry) => self.secrets[text(&entry["name"])][text(&entry["key"])].clone(),
                None if from["fieldRef"]["fieldPath"] == "metadata.name" => "tidemark-0".into(),
                None => self.rooted(text(&variable["value"])),
            };
            let name = text(&variable["name"]);
            args.iter_mut().for_each(|arg| *arg = arg.replace(&format!("$({name})"), &value));
            command.env(name, value);
        }
        command.args(args);
        command
    }

    fn rooted(&self, value: &str) -> String {
        let mounts = list(&self.container["volumeMounts"]).map(|mount| text(&mount["mountPath"]));
        mounts.fold(value.into(), |value, path| value.replace(path, &format!("{}{path}", self.root.path().display())))
    }
}
