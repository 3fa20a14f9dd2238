//! Runs commands that are written as text, safely.

use devx_cmds::route::Kind;
use devx_cmds::script::{Call, Resource, Script, Session, Step};

use crate::device::{Device, Object, Uar};
use crate::error::{Error, Result};
use crate::raw::Umem;
use crate::values::{Access, Attributes, UarKind};

/// An opening of an adapter that never holds any of the program's memory, so that any command is safe in it.
///
/// Safe is not harmless: a command may still change what other processes see. [`Step::risk`] tells which can.
///
/// ```
/// use mlx5dv::devx_cmds::script::Script;
/// use mlx5dv::{Answer, Scratch};
///
/// let script = Script::parse(b"td = ALLOC_TRANSPORT_DOMAIN; CREATE_TIS transport_domain=$td")?;
/// for (step, answer) in Scratch::open("emu")?.run(&script) {
///     if let Answer::Reply { outbox, .. } = answer? {
///         println!("{}: {outbox:02x?}", step.name());
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Scratch {
    device: Device,
}

/// What a step of a script gave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// A command succeeded.
    #[non_exhaustive]
    Reply {
        /// The request as it was sent.
        inbox: Vec<u8>,
        /// Its reply.
        outbox: Vec<u8>,
    },
    /// The number of a `UMEM`, `UAR` or `EQN`.
    Number(u32),
}

/// A script under way. Each turn runs a step, until one fails. Dropping it destroys all that the steps made.
#[derive(Debug)]
pub struct ScriptRun<'a> {
    device: &'a Device,
    steps: std::slice::Iter<'a, Step>,
    session: Session<'a>,
    /// What each step has made.
    made: Vec<Made>,
}

#[derive(Debug)]
#[expect(dead_code, reason = "they are held for their drop")]
enum Made {
    Nothing,
    Object(Object),
    Umem(Umem),
    Uar(Uar),
}

impl Scratch {
    /// Opens the adapter anew. `name` is as for [`Device::open`].
    pub fn open(name: &str) -> Result<Self> {
        Device::open(name).map(|device| Self { device })
    }

    /// What identifies the adapter.
    pub fn attributes(&self) -> &Attributes {
        self.device.attributes()
    }

    /// Starts a script.
    pub fn run<'a>(&'a self, script: &'a Script) -> ScriptRun<'a> {
        ScriptRun {
            device: &self.device,
            steps: script.steps().iter(),
            session: Session::new(script),
            made: Vec::new(),
        }
    }
}

impl ScriptRun<'_> {
    fn carry_out(&self, call: Call) -> Result<(Made, Answer)> {
        let device = self.device;
        let (route, object, inbox, reply_len) = match call {
            Call::Command { route, object, inbox, reply_len } => (route, object, inbox, reply_len),
            Call::Resource(resource) => {
                return self.provide(resource).map(|(made, number)| (made, Answer::Number(number)));
            }
        };
        // SAFETY: the kernel confines a context's commands to the memory that was registered in it. This one has
        // only the pages of its own UMEMs, which nothing else uses.
        let (made, outbox) = unsafe {
            match (route, object.and_then(|step| self.made.get(step))) {
                (Kind::Create, _) => Object::create_bytes(device, &inbox, reply_len)
                    .map(|(object, outbox)| (Made::Object(object), outbox))?,
                (Kind::Modify, Some(Made::Object(object))) => {
                    (Made::Nothing, object.modify_bytes(&inbox, reply_len)?)
                }
                (Kind::Query, Some(Made::Object(object))) => {
                    (Made::Nothing, object.query_bytes(&inbox, reply_len)?)
                }
                _ => (Made::Nothing, device.command_bytes(&inbox, reply_len)?),
            }
        };
        Ok((made, Answer::Reply { inbox, outbox }))
    }

    fn provide(&self, resource: Resource) -> Result<(Made, u32)> {
        match resource {
            Resource::Umem(len) => {
                let umem = Umem::new(self.device, len, Access::LOCAL_WRITE)?;
                Ok((Made::Umem(umem.clone()), umem.id().get()))
            }
            Resource::Uar => {
                Uar::new(self.device, UarKind::Shared).map(|uar| (Made::Uar(uar.clone()), uar.page().get()))
            }
            Resource::Eqn => Ok((Made::Nothing, self.device.eqn()?.get())),
            other => Err(Error::unsupported(format!("this version cannot provide {other:?}"))),
        }
    }
}

impl<'a> Iterator for ScriptRun<'a> {
    type Item = (&'a Step, Result<Answer>);

    fn next(&mut self) -> Option<Self::Item> {
        let step = self.steps.next()?;
        let call = self.session.next_call()?.map_err(|error| Error::invalid(error.without_line()));
        let (made, answer) = match call.and_then(|(_, call)| self.carry_out(call)) {
            Ok(done) => done,
            Err(error) => {
                self.steps = [].iter();
                return Some((step, Err(error)));
            }
        };
        match &answer {
            Answer::Reply { outbox, .. } => self.session.replied(outbox),
            Answer::Number(number) => self.session.provided(*number),
        }
        self.made.push(made);
        Some((step, Ok(answer)))
    }
}

impl Drop for ScriptRun<'_> {
    fn drop(&mut self) {
        // Users before what they use. Whatever firmware still refuses goes with the context.
        while self.made.pop().is_some() {}
    }
}
