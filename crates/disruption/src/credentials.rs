//! Recognises credentials by path and by content, for every output that shows configuration.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex_lite::Regex;

/// The text that replaces a credential.
pub const PLACEHOLDER: &str = "(hidden)";

/// Lowercase suffixes of the paths of credential files.
const PATH_SUFFIXES: &str = "/kubelet/config.json /.docker/config.json auth.json .dockercfg \
    dockerconfigjson /.kube/config /admin.conf /super-admin.conf /shadow /shadow- /gshadow \
    /gshadow- /opasswd htpasswd /.netrc /.pgpass .key .keys -key.pem _key.pem .key.pem /key.pem \
    privkey.pem _key keyfile .p12 .pfx .jks .keytab /id_rsa /id_dsa /id_ecdsa /id_ed25519 .psk \
    /token .token -token _token tokens.csv password passphrase secret secrets credentials \
    _passwd -passwd .passwd smbpasswd /passwd-s3fs /keyring .keyring /sasldb2 .ppk";

/// Lowercase substrings of the paths of credential files.
const PATH_SUBSTRINGS: &str = "kubeconfig pull-secret /secrets/ /private/ /credstore \
    /cryptsetup-keys.d/ /luks-keys/ /wireguard/ /apt/auth.conf sasl_passwd";

/// Values that are keywords of a configuration format (booleans, NSS sources, PAM controls).
const KEYWORDS: &str = "true false yes no none null files compat sss required requisite \
    sufficient optional include substack";

/// Last words of names that describe a credential and do not contain one, as in `PASSWORD_FILE`.
const METADATA_WORDS: &str = "file files path dir directory url uri endpoint name names namespace \
    ref type format mode method policy strategy provider helper command cmd prompt maps length len \
    size min max age days seconds ttl timeout lifetime expiry expiration interval tries retries \
    count limit authentication enabled required audience issuer header algorithm";

/// Maximum length of a credential whose closing quote, `BEGIN` marker or `END` marker is missing, as
/// in a truncated log.
const MAX_UNTERMINATED_BYTES: usize = 16 << 10;

/// A pattern that matches within one line. Its last matching group is the credential. The optional
/// group `qualifier` is the part of the name that follows the word for a credential.
struct CredentialPattern {
    /// Lowercase literals, one of which is in every match. Other lines skip the slower regex.
    literals: &'static [&'static str],
    pattern: &'static str,
    regex: OnceLock<Regex>,
}

macro_rules! secret_name {
    () => {
        r"(?:password|passphrase|(?:\b|_)passwd|[_.-](?:pass|pwd|pw)|secret(?:[_-]?id)?|token|
        authtok|(?:db|ssh|root|admin|user|bind|store|key|smtp|ldap)(?:pass(?:wd)?|pwd?)|
        snmp[_-]?community|credentials?|creds|psk|\bauth|authorization|key-data|password[_-]?hash|
        (?:api|access|account|secret|private|auth|license|shared|activation|encryption|[a-z]_)
        [_-]?key)"
    };
}

macro_rules! secret_value {
    () => {
        r#"(?:\\?"([^"]*)|'([^']*)|(?:(?:bearer|basic)\x20)?([^\s"']+))"#
    };
}

const NAME_LITERALS: &[&str] =
    &["pass", "pw", "secret", "token", "cred", "psk", "auth", "key", "community"];

static CREDENTIAL_PATTERNS: [CredentialPattern; 16] = [
    // `name=value` and `name: value`: environment, kernel arguments, INI, YAML and JSON.
    CredentialPattern::new(
        NAME_LITERALS,
        concat!("(?ix)", secret_name!(), r#"\\?["']?\s*[:=]\s*"#, secret_value!()),
    ),
    // The same with the value on the next line.
    CredentialPattern::new(NAME_LITERALS, concat!("(?ix)", secret_name!(), r#"["']?\s*:\s*()$"#)),
    // The same with a qualified name, such as `DB_PASSWORD_PROD` or `apiKey2`.
    CredentialPattern::new(
        NAME_LITERALS,
        concat!(
            r"(?ix)(?:password|passphrase|(?:\b|_)pass(?:wd)?|secret|token|authtok|psk|
            (?:api|access|private|wep)[_-]?key)
            (?<qualifier>[_\d-][\w-]*|(?-i:[A-Z][a-z])\w*)",
            r#"\\?["']?\s*[:=]\s*"#,
            secret_value!()
        ),
    ),
    // `pass` is also an English word, so before a colon it must be in the position of a key.
    CredentialPattern::new(
        &["pass"],
        concat!(r#"(?i)(?:\bpass\s*=|(?:^\s*|["'])pass\\?["']?\s*:)\s*"#, secret_value!()),
    ),
    // `key` is also an ordinary field name, so its value must be base64, as in a Ceph keyring.
    CredentialPattern::new(
        &["key"],
        r#"(?i)\bkey"?\s*[:=]\s*"?([a-z0-9+/]{8,}=+|[a-z0-9][a-z0-9+/]{23,})(?:[\s",;]|$)"#,
    ),
    // XML elements and name-value attributes. An element that is alone on its line continues.
    CredentialPattern::new(
        NAME_LITERALS,
        concat!(
            r"(?ix)<pass>([^<]+)</|<(?:[\w:.-]*?",
            secret_name!(),
            r")(?:\s[^<>]*)?(?:>([^<]+)</|>(<!\[CDATA\[.*)|(>)\s*$)|",
            secret_name!(),
            r#"["']\s+value\s*=\s*"#,
            secret_value!()
        ),
    ),
    // Positional credentials of Net-SNMP and HAProxy.
    CredentialPattern::new(
        &["community", "com2sec", "createuser", "sink", "trapsess", "stats", "-password"],
        r"(?ix)^[\s\#]*(?:(?:r[ow]|trap|auth)community6?|com2sec(?:6|unix)?|createUser|trapsess|
        (?:trap2?|inform)sink\s+\S+|stats\s+auth|user\s+\S+\s+insecure-password)\s+(\S.*)",
    ),
    // An entry of a Postfix SASL password map.
    CredentialPattern::new(&["]"], r"^\[[\w-]+\.[\w.-]+\](?::\w+)?\s+[^\s:]+:(\S+)\s*$"),
    // Command-line flags, and formats that separate the name and the value by a space.
    CredentialPattern::new(
        NAME_LITERALS,
        concat!(
            r"(?ix)(?:(?:--[\w-]*?|^\s*[\w.-]*?)",
            secret_name!(),
            r"|\blogin\s+\S+\s+password|^\s*(?:requirepass|rootpw|bindpw))\s+",
            r#"(?:"([^"]*)|'([^']*)|([^\s"'=:\[-]\S*))"#
        ),
    ),
    // A container's environment variable, whose value is in the next field.
    CredentialPattern::new(
        NAME_LITERALS,
        concat!(
            r#"(?x)\bname"?:\s*"?([A-Z0-9_]*(?i:"#,
            secret_name!(),
            r#")\b(?:"?,\s*"?value"?:\s*(?:"(?:[^"\\]|\\.)*|[^}]*))?)"#
        ),
    ),
    // User information in a URL. An error message may have truncated it before the `@`.
    CredentialPattern::new(&["://"], r"://[^/\s:@]*:([^/\s]+)[@…]|https?://([^/\s:]+)@"),
    CredentialPattern::new(
        &["proxy", "iscsi:"],
        r#"(?i)(?:proxy\s*[=:]\s*["']?|iscsi:)[^\s:/@]+:([^\s/]+)@"#,
    ),
    CredentialPattern::new(
        &["curl"],
        r#"\s(?:-u|-U|--user|--proxy-user)[\s=]*["']?[^\s:]+:([^\s"']+)"#,
    ),
    // Keys of age, registry authentication files, and commands that take a password.
    CredentialPattern::new(
        &["\"auths\"", "age-secret-key-", "setcredential", "chpasswd", "sshpass"],
        r#"(?:"auths"|AGE-SECRET-KEY-|SetCredential=|sshpass -p)(.*)|^(.*:.*)\|\s*chpasswd"#,
    ),
    // Password hashes.
    CredentialPattern::new(
        &["$1$", "$2", "$5$", "$6$", "$y$", "$argon2", "$apr1$", "grub.pbkdf2."],
        r"(\$(?:[156y]|2[aby]|argon2\w+|apr1)\$[\w./=,$+]{12,}|grub\.pbkdf2\.\S+)",
    ),
    // Tokens with a well-known prefix.
    CredentialPattern::new(
        &[
            "eyj",
            "ghp_",
            "github_pat_",
            "glpat-",
            "xox",
            "akia",
            "sha256~",
            "hooks.slack",
            "bearer",
        ],
        r"\b(eyJ[\w-]+\.eyJ[\w.-]+|(?:ghp_|github_pat_|glpat-|xox[abp]-|sha256~)[\w-]{16,}|AKIA[A-Z0-9]{16}|hooks\.slack\.com/\S+|Bearer [\w.~+/=-]{16,})",
    ),
];

impl CredentialPattern {
    const fn new(literals: &'static [&'static str], pattern: &'static str) -> Self {
        Self { literals, pattern, regex: OnceLock::new() }
    }

    fn get_regex(&self) -> &Regex {
        self.regex.get_or_init(|| Regex::new(self.pattern).expect("the pattern is valid"))
    }

    fn has_literal(&self, lowercase_text: &str) -> bool {
        self.literals.iter().any(|literal| lowercase_text.contains(literal))
    }
}

/// Returns true if a file at `path` contains credentials by convention, regardless of its contents.
pub fn is_credential_path(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    PATH_SUFFIXES.split(' ').any(|suffix| path.ends_with(suffix))
        || PATH_SUBSTRINGS.split(' ').any(|substring| path.contains(substring))
}

/// Returns the byte ranges of the credentials in `text`, ordered by start. They may overlap.
///
/// Not every continuation on later lines is recognised, so a caller that shows a file hides all of
/// it.
pub fn find_credentials(text: &str) -> Vec<Range<usize>> {
    let lowercase_text = text.to_ascii_lowercase();
    let mut ranges = find_private_keys(text);
    for rule in CREDENTIAL_PATTERNS.iter().filter(|rule| rule.has_literal(&lowercase_text)) {
        let mut covered_end = 0;
        for line in lowercase_text.lines().filter(|line| rule.has_literal(line)) {
            let Some(line_range) = lowercase_text.substr_range(line) else { continue };
            let offset = line_range.start;
            if offset < covered_end {
                continue;
            }
            for captures in rule.get_regex().captures_iter(&text[offset..line_range.end]) {
                let Some(value) = captures.iter().skip(1).flatten().last() else { continue };
                let qualifier = captures.name("qualifier");
                if is_keyword_or_reference(value.as_str())
                    || qualifier.is_some_and(|qualifier| is_metadata_name(qualifier.as_str()))
                {
                    continue;
                }
                let rest = &text[line_range.end..];
                let continuation_length = measure_quoted_continuation(line, value.range(), rest)
                    .or_else(|| measure_indented_continuation(line, value.range(), rest));
                covered_end = continuation_length
                    .map_or(offset + value.end(), |length| line_range.end + length);
                ranges.extend(
                    Some(offset + value.start()..covered_end).filter(|range| !range.is_empty()),
                );
            }
        }
    }
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// Returns the byte ranges of the bodies of the PEM, PGP and OpenVPN keys in `text`.
fn find_private_keys(text: &str) -> Vec<Range<usize>> {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(BEGIN|END) [\w ]{0,32}(?:PRIVATE KEY(?: BLOCK)?|Static key V1) ?-*")
            .expect("the pattern is valid")
    });
    if !text.contains("PRIVATE KEY") && !text.contains("Static key") {
        return Vec::new();
    }
    let is_begin = |marker: &regex_lite::Match| marker.as_str().starts_with("BEGIN");
    let (mut markers, mut ranges) = (MARKER.find_iter(text).peekable(), Vec::new());
    while let Some(marker) = markers.next() {
        ranges.push(if !is_begin(&marker) {
            let start = marker.start().saturating_sub(MAX_UNTERMINATED_BYTES);
            text.floor_char_boundary(start)..marker.end()
        } else if let Some(end_marker) = markers.next_if(|next| !is_begin(next)) {
            marker.end()..end_marker.end()
        } else {
            marker.end()..text.ceil_char_boundary(marker.end() + MAX_UNTERMINATED_BYTES)
        });
    }
    ranges
}

/// Returns the length of `rest` up to the closing quote, if `line` ends inside the quoted `value`.
fn measure_quoted_continuation(line: &str, value: Range<usize>, rest: &str) -> Option<usize> {
    let is_unclosed =
        |quote: &char| value.end == line.len() && !line[value.start..].contains(*quote);
    let quote = line[..value.start].chars().next_back().filter(|c| matches!(c, '"' | '\''));
    let quote = quote.filter(is_unclosed)?;
    let rest = &rest[..rest.floor_char_boundary(MAX_UNTERMINATED_BYTES)];
    let mut indices = rest.match_indices(quote).map(|(index, _)| index);
    Some(indices.find(|index| !rest[..*index].ends_with('\\')).unwrap_or(rest.len()))
}

/// Returns the length of the prefix of `rest` that continues `value`, if that ends `line`: a YAML
/// scalar, an XML element's text, or an environment variable's `value` field.
fn measure_indented_continuation(line: &str, value: Range<usize>, rest: &str) -> Option<usize> {
    if !line[value.end..].trim_start_matches(['"', ',', ' ']).is_empty() {
        return None;
    }
    let get_indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t', '-']).len();
    let mut lines = rest.lines().skip(1).filter(|line| !line.trim().is_empty());
    let is_block = line[value.clone()].starts_with(['|', '>']) && value.len() <= 3;
    let first_line = lines.next().filter(|next| {
        let field = next.trim_start().trim_start_matches('"');
        let is_mapping = field.contains(": ") || field.trim_end().ends_with([':', '{']);
        let is_scalar = get_indent(next) > get_indent(line) && !is_mapping;
        is_block
            || (is_scalar && line.trim_end().ends_with(':'))
            || field.starts_with("value:")
            || field.starts_with("value\":")
    })?;
    let last_line = lines.take_while(|next| get_indent(next) > get_indent(line)).last();
    Some(rest.substr_range(last_line.unwrap_or(first_line))?.end)
}

/// Returns true if the last word of `name`, in snake, kebab or camel case, is in [`METADATA_WORDS`].
fn is_metadata_name(name: &str) -> bool {
    let word = name.rsplit(['_', '-']).next().unwrap_or(name);
    let camel_case_word = &word[word.rfind(char::is_uppercase).unwrap_or(0)..];
    METADATA_WORDS.split(' ').any(|metadata_word| {
        [word, camel_case_word].iter().any(|word| word.eq_ignore_ascii_case(metadata_word))
    })
}

/// Returns true if `value` is a keyword, opens a JSON object, or is only a shell expansion.
fn is_keyword_or_reference(value: &str) -> bool {
    let value = value.trim_end_matches(',');
    KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(value))
        || ["{", "{}"].contains(&value)
        || value.starts_with("$(")
        || value.strip_circumfix("${", "}").is_some_and(|name| !name.contains([':', '-', '=']))
}

/// Replaces each credential in `text` by [`PLACEHOLDER`].
pub fn redact_credentials(text: &str) -> String {
    let (mut redacted_text, mut end) = (String::new(), 0);
    for range in find_credentials(text) {
        if range.start >= end {
            redacted_text.extend([&text[end..range.start], PLACEHOLDER]);
        }
        end = end.max(range.end);
    }
    redacted_text + &text[end..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_redacted() {
        for text in [
            "Environment=\"A=b\" \"DB_PASSWORD=hunter2\"",
            "export AWS_SECRET_ACCESS_KEY='a hunter2'",
            "    token: hunter2\r\n",
            r#"{"identitytoken":"hunter2"}"#,
            "node.session.auth.password = hunter2",
            "Authorization: Basic hunter2",
            "kubeadm join --token hunter2",
            "  auth_pass hunter2",
            "machine example.com login a password hunter2",
            "HTTPS_PROXY=http://a:hunter2@example.com",
            "http_proxy=a:hunter2@example.com",
            "\"https://a:hunter2…\" is invalid",
            "netroot=iscsi:a:hunter2@192.0.2.1::::iqn",
            "curl -u a:hunter2 example.com",
            "echo root:hunter2 | chpasswd",
            "root:$6$salt$hunter2hunter2:1::",
            "eyJhbGc.eyJzdWI.hunter2",
            "[client.admin]\n\tkey = AQBhunter2AAAAABAAaaaaaaaaaaaaaaaaaaaa==",
            "[smtp.example.com]:587 a:hunter2",
            "ldap_default_authtok = hunter2",
            "PASS=hunter2",
            "//a/b /mnt cifs user=a,pass=hunter2 0 0",
            r#"{"pass": "hunter2"}"#,
            "SSHPASS=hunter2",
            "password:\n  hunter2",
            "{\"token\":\r\n  \"hunter2\"}",
            "SECRET=\"a\nhunter2\"",
            "password: 'a\n  b\n  hunter2'",
            "token = \"\na\\\"\nhunter2",
            "DB_PASSWORD_PROD=hunter2",
            "apiKeyStaging: hunter2",
            "TOKEN2='hunter2'",
            "<password>hunter2</password>",
            "<db:Password type=\"a\"><![CDATA[hunter2]]></db:Password>",
            "<password>\n  hunter2\n</password>",
            r#"<property name="db.password" value="hunter2"/>"#,
            "rocommunity hunter2 192.0.2.0/24",
            "com2sec local default hunter2",
            "createUser a SHA hunter2 AES hunter2",
            "  stats auth a:hunter2",
            "password: |-\r\n  a\r\n\r\n  hunter2\r\n",
            "- name: API_TOKEN\n  value: hunter2",
            r#"{"name":"API_TOKEN","value":"hunter2"}"#,
            "-----BEGIN RSA PRIVATE KEY-----\na\nhunter2",
            "hunter2\n-----END PRIVATE KEY-----",
        ] {
            let redacted_text = redact_credentials(text);
            assert!(
                !redacted_text.contains("hunter2") && redacted_text.contains(PLACEHOLDER),
                "{redacted_text}"
            );
        }
        for text in ["-----BEGIN OPENSSH PRIVATE KEY-----\na", "- name: API_TOKEN\n  value: a"] {
            assert_eq!(find_credentials(text).len(), 1, "{text}");
        }
    }

    #[test]
    fn multiline_redaction_keeps_surrounding_lines() {
        let key = "1 -----BEGIN PRIVATE KEY-----\n2 a\n3 b\n4 -----END PRIVATE KEY-----\n5 ready\n";
        let expected = "1 -----BEGIN PRIVATE KEY-----(hidden)\n5 ready\n";
        assert_eq!(redact_credentials(&key.repeat(2)), expected.repeat(2));
        assert_eq!(redact_credentials("token: |\n  a\n  b\nport: 1"), "token: (hidden)\nport: 1");
    }

    #[test]
    fn ordinary_configuration_is_not_redacted() {
        for text in [
            "PasswordAuthentication no\nPermitRootLogin prohibit-password",
            "%wheel ALL=(ALL) NOPASSWD: ALL",
            "passwd: files systemd",
            "secret:\n  secretName: a\npassword:\nport: 1",
            "auth required pam_env.so\npassword [success=1] pam_unix.so",
            "gpgkey=https://example.com:8443/key\ntokenFile: /run/a",
            "docker://example.com:5000/os@sha256:00",
            "TOKEN=$(cat /run/a)\nPASSWORD=\"${A}\"",
            "-----BEGIN CERTIFICATE-----",
            "kernel.keys.maxkeys = 2000",
            "PASS_MAX_DAYS 90\nPASS_MIN_LEN=8\nPASS_WARN_AGE\t7",
            "DB_PASSWORD_FILE=/run/a\nsecretName: a\ntokenizer=b\nbypass=1",
            "smtp_sasl_password_maps = hash:/etc/postfix/a",
            "ldap_default_authtok_type = password",
            "password sufficient pam_unix.so try_first_pass use_authtok",
            "# <file system> <mount point> <type> <options> <dump> <pass>",
            "- key: node-role.kubernetes.io/master\nkey = /etc/pki/tls/a.pem",
            "configMapAndSecretChangeDetectionStrategy: Watch",
        ] {
            assert_eq!(redact_credentials(text), text);
        }
    }

    #[test]
    fn paths_are_classified_by_convention() {
        for path in [
            "/root/.docker/config.json",
            "/etc/ssh/ssh_host_rsa_key",
            "/etc/chrony.keys",
            "/etc/postfix/sasl_passwd",
            "/etc/ceph/ceph.client.admin.keyring",
        ] {
            assert!(is_credential_path(path), "{path}");
        }
        for path in
            ["/etc/ssh/ssh_host_rsa_key.pub", "/etc/passwd", "/etc/pki/ca.pem", "/etc/pam.d/passwd"]
        {
            assert!(!is_credential_path(path), "{path}");
        }
    }
}
