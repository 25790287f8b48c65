//! Decides all that a build will do, before it runs anything.
//!
//! No command can change a variable, so only the configurations of the bases are needed for that.
//! The plan is made twice. The first time no base is read, so that a mistake shows at once. An
//! instruction that asks for a variable which a base may have is then given the benefit of the doubt.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use thawbox::{Result, Settings};
use thawbox_containers::{Config, without_dots};

use super::actions::{Action, Place, Scope};
use super::flags::Flags;
use super::syntax::{Command, Instruction, Kind};
use super::words::{self, Lexer};
use super::{Dockerfile, Inputs};
use crate::{Variables, refusal};

const PLATFORMS: [&str; 4] = ["linux/amd64", "linux/amd64/v1", "linux/x86_64", "amd64"];
const ONBUILD: &str = "its base has ONBUILD instructions, which are not supported";

/// The stages that the target needs, by their numbers. Each needs only those before it.
pub type Plan<'a> = BTreeMap<usize, Stage<'a>>;

#[derive(Clone)]
pub struct Stage<'a> {
    pub base: Place,
    pub steps: Vec<(&'a Instruction, Action)>,
    pub config: Config,
    pub volumes: Vec<String>,
    /// Its arguments and its environment, of which the one that was set last counts.
    pub variables: Variables,
    has_own_cmd: bool,
}

/// Gives the configuration of the image or template of this name.
pub type Configure<'a> = &'a mut dyn FnMut(&str) -> Result<Option<Config>>;

pub struct Planner<'a, 'b> {
    file: &'a Dockerfile,
    inputs: &'a Inputs,
    has_network: bool,
    /// It gives none when the bases are not yet to be read.
    configure: Configure<'b>,
    is_guessing: bool,
    globals: Variables,
    plan: Plan<'a>,
}

impl<'a, 'b> Planner<'a, 'b> {
    pub fn plan(
        (file, inputs): (&'a Dockerfile, &'a Inputs),
        has_network: bool,
        configure: Configure<'b>,
    ) -> Result<Plan<'a>> {
        let target = file.target(inputs.target.as_deref())?;
        let mut globals = Variables::new();
        for side in ["BUILD", "TARGET"] {
            let all =
                [("PLATFORM", PLATFORMS[0]), ("OS", "linux"), ("ARCH", "amd64"), ("VARIANT", "")];
            globals.extend(all.map(|(name, value)| (format!("{side}{name}"), value.into())));
        }
        globals.insert("TARGETSTAGE".into(), file.stage_name(target).unwrap_or("default").into());
        for instruction in &file.globals {
            let Kind::Arg(text) = &instruction.kind else { continue };
            let outer = globals.clone();
            let declared = declare(text, file.escape, [&inputs.arguments, &outer], &mut globals);
            declared.map_err(|error| file.blame(instruction, error))?;
        }
        let plan = Plan::new();
        let mut planner =
            Self { file, inputs, has_network, configure, is_guessing: false, globals, plan };
        planner.stage(target).map(|()| planner.plan)
    }

    fn stage(&mut self, number: usize) -> Result<()> {
        if self.plan.contains_key(&number) {
            return Ok(());
        }
        let (file, instructions) = (self.file, &self.file.stages[number]);
        let blame = |instruction| move |error| file.blame(instruction, error);
        let base = self.base(number, &instructions[0]).map_err(blame(&instructions[0]))?;
        let mut stage = Stage {
            base: base.clone(),
            steps: Vec::new(),
            has_own_cmd: false,
            ..self.enter(&base, &instructions[0])?
        };
        if stage.config.on_build.as_ref().is_some_and(|it| !it.is_empty()) {
            return Err(file.blame(&instructions[0], refusal(ONBUILD)));
        }
        for instruction in &instructions[1..] {
            let variables = stage.variables.clone();
            let lexer = Lexer::new(file.escape, &variables);
            let read = self.read(number, &mut stage, instruction, &lexer);
            if self.is_guessing && lexer.has_missed.get() {
                // What it has set is a guess too.
                stage.variables.retain(|name, value| variables.get(name) == Some(value));
                continue;
            }
            for action in read.map_err(blame(instruction))? {
                for place in action.places() {
                    self.enter(place, instruction)?;
                }
                stage.steps.push((instruction, action));
            }
        }
        self.plan.insert(number, stage);
        Ok(())
    }

    fn base(&self, number: usize, from: &Instruction) -> Result<Place> {
        let lexer = Lexer::new(self.file.escape, &self.globals);
        Flags::new(&from.flags, &lexer, ("--", &["platform"]))?.choice("platform", &PLATFORMS)?;
        let Kind::From { image, .. } = &from.kind else { return Err(refusal("FROM is missing")) };
        let name = lexer.word(image)?;
        Ok(match self.file.stage_named(&name).filter(|&it| it < number) {
            _ if name.is_empty() => Err(refusal(format!("{image} is empty; use --build-arg")))?,
            Some(stage) if !self.inputs.origins.contains_key(&name) => Place::Stage(stage),
            _ => Place::Named(name),
        })
    }

    /// Plans a stage or reads an image, for `instruction`, and returns its state.
    fn enter(&mut self, place: &Place, instruction: &Instruction) -> Result<Stage<'a>> {
        let config = match place {
            Place::Stage(number) => return self.stage(*number).map(|()| self.plan[number].clone()),
            Place::Named(name) => (self.configure)(name),
            Place::Context => Ok(Some(Config::default())),
        };
        let config = config.map_err(|error| self.file.blame(instruction, error))?;
        self.is_guessing |= config.is_none();
        let usual = Settings::default().env.into_iter().filter(|(name, _)| name == "PATH");
        let mut config = config.unwrap_or_default();
        let variables = Variables::from_iter(usual.chain(config.variables()));
        config.set_variables(&variables);
        let (steps, volumes) = Default::default();
        Ok(Stage { base: place.clone(), steps, config, volumes, variables, has_own_cmd: false })
    }

    /// Does to the stage's state what `instruction` says, and returns what it is to do to files.
    fn read(
        &self,
        number: usize,
        stage: &mut Stage,
        instruction: &Instruction,
        lexer: &Lexer,
    ) -> Result<Vec<Action>> {
        let (file, inputs, has_network) = (self.file, self.inputs, self.has_network);
        let config = &stage.config.clone();
        let scope = Scope { file, inputs, has_network, number, config, instruction, lexer };
        let words = |command: &Command| match command {
            Command::Exec(words) => words.clone(),
            Command::Shell(text) => scope.in_shell(text.clone()),
        };
        match &instruction.kind {
            Kind::Run(command, documents) => {
                return Ok(vec![scope.run(command, documents, &stage.variables)?]);
            }
            Kind::Copy { is_add, sources, destination } => {
                return scope.copy(*is_add, sources, destination);
            }
            Kind::Workdir(text) => {
                let path = scope.absolute(&lexer.word(text)?);
                stage.config.working_dir = Some(path.clone());
                return Ok(vec![Action::MakeFolder { path, user: scope.user() }]);
            }
            Kind::Arg(text) => {
                let given = [&inputs.arguments, &self.globals];
                let has_missed = declare(text, file.escape, given, &mut stage.variables);
                lexer.has_missed.set(*has_missed.as_ref().unwrap_or(&text.contains('$')));
                has_missed?;
            }
            Kind::Env(text) => {
                let pairs = assignments(text, file.escape, lexer)?;
                let env = Variables::from_iter(config.variables().chain(pairs.clone()));
                stage.config.set_variables(&env);
                stage.variables.extend(pairs);
            }
            Kind::User(text) => stage.config.user = Some(lexer.word(text)?),
            Kind::Shell(words) => stage.config.shell = Some(words.clone()),
            Kind::Cmd(command) => {
                (stage.config.cmd, stage.has_own_cmd) = (Some(words(command)), true)
            }
            Kind::Entrypoint(command) => {
                stage.config.entrypoint = Some(words(command));
                stage.config.cmd.take_if(|_| !stage.has_own_cmd);
            }
            Kind::Volume(paths) => {
                for path in paths {
                    stage.volumes.push(absolute("/", &lexer.word(path)?));
                }
            }
            Kind::Onbuild => stage.config.on_build = Some(vec![instruction.text.clone()]),
            Kind::From { .. } | Kind::Description => {}
        }
        Ok(Vec::new())
    }
}

/// `path`, from `folder` if it is relative, without dots.
pub fn absolute(folder: &str, path: &str) -> String {
    format!("/{}", without_dots(&Path::new(folder).join(path)).display())
}

/// The names that a Dockerfile's `ARG` instructions declare.
pub fn declared(file: &Dockerfile) -> BTreeSet<&str> {
    let texts = file.globals.iter().chain(file.stages.iter().flatten()).filter_map(|it| {
        if let Kind::Arg(text) = &it.kind { Some(words::split(text, file.escape)) } else { None }
    });
    texts.flatten().filter_map(|word| word.split('=').next()).collect()
}

/// `ARG`. A value that the user has `given` comes before its default, and a global one after that.
/// Says whether a default has asked for a variable that is not set.
fn declare(
    text: &str,
    escape: char,
    [given, globals]: [&Variables; 2],
    variables: &mut Variables,
) -> Result<bool> {
    let mut has_missed = false;
    for word in words::split(text, escape) {
        let (name, default) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
        let lexer = Lexer::new(escape, variables);
        let name = variable_name(lexer.word(name)?)?;
        let value = match (given.get(&name), default) {
            (None, Some(default)) => Some(lexer.word(default)?),
            (value, _) => value.or(globals.get(&name)).cloned(),
        };
        has_missed |= lexer.has_missed.get();
        variables.extend(value.map(|value| (name, value)));
    }
    Ok(has_missed)
}

/// `ENV`, in either form. All its values are of the variables as they were before it.
fn assignments(text: &str, escape: char, lexer: &Lexer) -> Result<Vec<(String, String)>> {
    let words = words::split(text, escape);
    let pairs: Option<Vec<_>> = match words.first().is_some_and(|first| first.contains('=')) {
        true => words.iter().map(|word| word.split_once('=')).collect(),
        false => text.split_once(char::is_whitespace).map(|(a, b)| vec![(a, b.trim_start())]),
    };
    let pairs =
        pairs.ok_or_else(|| refusal("write ENV NAME=VALUE, with quotes around any spaces"))?;
    let read = |(name, value)| Ok((variable_name(lexer.word(name)?)?, lexer.word(value)?));
    pairs.into_iter().map(read).collect()
}

fn variable_name(name: String) -> Result<String> {
    match name.is_empty() || name.contains('=') {
        true => Err(refusal(format!("{name:?} cannot name a variable"))),
        false => Ok(name),
    }
}
