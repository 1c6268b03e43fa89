#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "commands.hpp"

namespace troupe::cli {
namespace {

using Key = std::shared_ptr<EVP_PKEY>;
using Certificate = std::shared_ptr<X509>;

void check(bool succeeded) {
  if (!succeeded) throw Error("OpenSSL could not make the certificates");
}

Key make_key() {
  Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  check(key != nullptr);
  return key;
}

/// With no issuer, it is an authority that signs itself.
Certificate make_certificate(const std::string& name, const Key& key, const Certificate& issuer, const Key& signer) {
  constexpr long day = 24L * 60 * 60;
  Certificate made(X509_new(), X509_free);
  X509* certificate = made.get();
  check(certificate != nullptr);
  X509_set_version(certificate, X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(certificate), issuer ? 2 : 1);
  // From yesterday, for machines whose clocks are behind.
  X509_gmtime_adj(X509_getm_notBefore(certificate), -day);
  X509_gmtime_adj(X509_getm_notAfter(certificate), 3650 * day);
  X509_set_pubkey(certificate, key.get());
  X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
  X509_set_issuer_name(certificate, X509_get_subject_name(issuer ? issuer.get() : certificate));
  const std::shared_ptr<X509_EXTENSION> constraints(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_basic_constraints, issuer ? "critical,CA:FALSE" : "critical,CA:TRUE"),
      X509_EXTENSION_free);
  check(constraints && X509_add_ext(certificate, constraints.get(), -1) == 1 &&
        X509_sign(certificate, signer.get(), nullptr) > 0);
  return made;
}

void write_new(const std::filesystem::path& path, mode_t mode, const std::function<int(BIO*)>& write) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file < 0 || write(std::shared_ptr<BIO>(BIO_new_fd(file, BIO_CLOSE), BIO_free).get()) != 1) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  }
}

}  // namespace

// The authority's key is never written, so nobody can make further certificates.
int certs(const Arguments& arguments) {
  const std::filesystem::path& folder = arguments.out;
  for (const char* name : {"ca.pem", "node.pem", "node.key"}) {
    if (std::filesystem::exists(std::filesystem::symlink_status(folder / name)))
      throw InputError(fmt::format("{} already exists", (folder / name).string()));
  }
  const Key authority_key = make_key();
  const Key node_key = make_key();
  const std::string cluster = fmt::format("Troupe cluster {:08x}", std::random_device()());
  const Certificate authority = make_certificate(cluster, authority_key, nullptr, authority_key);
  const Certificate node = make_certificate(cluster + " node", node_key, authority, authority_key);

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw InputError(fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
  write_new(folder / "ca.pem", 0644, [&](BIO* file) { return PEM_write_bio_X509(file, authority.get()); });
  write_new(folder / "node.pem", 0644, [&](BIO* file) { return PEM_write_bio_X509(file, node.get()); });
  write_new(folder / "node.key", 0600, [&](BIO* file) {
    return PEM_write_bio_PrivateKey(file, node_key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
  say(fmt::format("copy {0} to every node, keep it secret, and pass --tls {0}", folder.string()));
  return succeeded;
}

}  // namespace troupe::cli
