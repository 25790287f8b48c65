//! What can go wrong with object storage.

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("{0}; write s3://BUCKET/PATH/NAME or file:///FOLDER/NAME")]
    Url(String),

    #[error(
        "there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
         AWS_SKIP_SIGNATURE=true for a public bucket, or AWS_EC2_METADATA_DISABLED=false for this \
         machine's role"
    )]
    NoCredentials,

    #[error("the endpoint {0} is plain HTTP; use HTTPS, or set AWS_ALLOW_HTTP=true")]
    PlainHttp(String),

    #[error("{url} refuses these credentials, or they do not allow s3:PutObject")]
    Refused { url: String },

    /// S3 tells only those who may list a bucket that a key is missing.
    #[error(
        "cannot read {what} at {url}: it is missing, or these credentials are wrong or do not allow \
         s3:GetObject; with s3:ListBucket, S3 tells which"
    )]
    Unreadable { url: String, what: &'static str },

    #[error("cannot see what a push would replace at {0}; the credentials need s3:GetObject")]
    WriteOnly(String),

    #[error("there is no template at {0}")]
    NotFound(String),

    #[error("{0} holds something other than a template; choose another name")]
    NotATemplate(String),

    #[error("the template at {0} comes from a newer release; upgrade Thawbox")]
    Newer(String),

    #[error("the template at {url} is damaged: {reason}; push it again with --force")]
    Damaged { url: String, reason: String },

    #[error("cannot use {url}: {reason}")]
    Storage { url: String, reason: String },

    #[error(transparent)]
    Store(#[from] thawbox::Error),
}
