//! A scratch copy of a project, in which its tests can run without its secrets.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use salve_exec::{Program, Sandbox, tools};
use salve_solidity::project::{Project, Role};
use tempfile::TempDir;

/// Large, and never changed by a patch: these are linked, and the sandbox may only read them.
const DEPENDENCIES: [&str; 3] = ["node_modules", "lib", "dependencies"];
const GENERATED: [&str; 7] = ["artifacts", "broadcast", "cache", "cache_forge", "coverage", "out", "target"];

pub(super) struct Copy {
    folder: TempDir,
    linked: Vec<PathBuf>,
}

impl Copy {
    /// The files on disk under the project's root, with the project's own text in place of its sources.
    pub(super) fn of(project: &Project) -> io::Result<Self> {
        let mut copy = Self { folder: tempfile::tempdir()?, linked: Vec::new() };
        fs::create_dir(copy.home())?;
        copy.add(&project.root, &copy.root(), true)?;
        for (name, source) in project.files.iter().filter(|(_, source)| source.role != Role::Dependency) {
            let path = copy.root().join(name);
            let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            // Writing through a link would change the user's own file.
            if !is_inside || path.ancestors().take_while(|&above| above != copy.folder.path()).any(Path::is_symlink) {
                return Err(io::Error::other(format!("{name} lies outside the project's own folders")));
            }
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, source.parseable().as_bytes())?;
        }
        Ok(copy)
    }

    pub(super) fn root(&self) -> PathBuf {
        self.folder.path().join("project")
    }

    fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// `program`, confined to this copy, with no network and a home of its own.
    pub(super) fn confine(&self, program: Program, readable: impl IntoIterator<Item = PathBuf>) -> Program {
        let read = self.linked.iter().cloned().chain([tools::cache_dir()]).chain(readable).collect();
        let sandbox = Sandbox { read, write: vec![self.folder.path().to_owned()] };
        program.cwd(self.root()).env("HOME", self.home()).env("TMPDIR", self.home()).sandbox(sandbox)
    }

    fn add(&mut self, from: &Path, to: &Path, is_root: bool) -> io::Result<()> {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            let is_among = |names: &[&str]| names.iter().any(|known| name == *known);
            if is_private(&name) || (is_root && is_among(&GENERATED)) {
                continue;
            }
            if entry.path().is_dir() && is_among(&DEPENDENCIES) && (is_root || name == "node_modules") {
                let target = entry.path().canonicalize()?;
                symlink(&target, to.join(&name))?;
                self.linked.push(target);
            } else if kind.is_dir() {
                self.add(&entry.path(), &to.join(&name), false)?;
            } else if kind.is_file() {
                // Not `fs::copy`, which would keep a read-only mode.
                io::copy(&mut fs::File::open(entry.path())?, &mut fs::File::create(to.join(&name))?)?;
            }
        }
        Ok(())
    }
}

/// Hidden files are where keys live: `.env`, `.secret`, `.npmrc`, `.git`. Mocha's settings are the exception.
fn is_private(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    (name.starts_with('.') && !name.starts_with(".mocharc")) || name.ends_with(".env") || name == "salve.toml"
}
