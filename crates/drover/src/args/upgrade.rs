//! The commands that take services to other images.

use clap::{Args, Subcommand};
use drover_model::ServiceName;

use super::How;

#[derive(Subcommand)]
pub enum UpgradeCommand {
    /// Give every host a new build of Drover, control hosts last; no service is disturbed
    ///
    /// A host that is lost is listed as pending, and a queued job gives it the build when it is back.
    #[command(name = "self")]
    Itself(super::SelfUpgrade),
    /// List which instances run the image and which are outdated, by image id
    ///
    /// Without --image or --version, each is compared with what its spec's image now stands for.
    Check(Goal),
    /// List the versions on offer, newest first
    Ls {
        /// Those of these services' images [default: all]
        services: Vec<ServiceName>,
        /// Those of this repository instead
        #[arg(long, value_name = "REPO", conflicts_with = "services")]
        image: Option<String>,
    },
    /// Pin an image to its digest, and roll it out to one service after another
    #[command(mut_group("target", |group| group.required(true)))]
    Start {
        #[command(flatten)]
        goal: Goal,
        #[command(flatten)]
        how: How,
    },
    /// Show how far the latest upgrade has come, and what holds it up
    Status,
    /// Let the upgrade begin no further instance
    Pause(How),
    /// Let a paused upgrade go on
    Resume(How),
    /// End the upgrade; instances keep the image that they have
    Stop(How),
}

#[derive(Args)]
#[command(group(clap::ArgGroup::new("target").args(["image", "tag"])))]
pub struct Goal {
    /// The services, in order [default: all with a container of that repository, dependencies first]
    pub services: Vec<ServiceName>,
    /// The new image, for containers of the same repository, or a named service's only container
    #[arg(long, value_name = "REF")]
    pub image: Option<String>,
    /// The new tag, in the repository that the containers have now
    #[arg(long = "version", value_name = "TAG")]
    pub tag: Option<String>,
}
