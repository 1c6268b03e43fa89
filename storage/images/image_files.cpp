#include <algorithm>
#include <mutex>
#include <optional>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/hash.hpp"
#include "storage/images/readers.hpp"
#include "storage/images/transformer.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

/// The images of a listing that become samples.
struct Usable {
  Usable(ImageListing all, const ImagePreparation& preparation, bool skips_corrupt) : listing(std::move(all)) {
    if (!preparation.resumes_0_1) unreadable = listing.strays;
    if (!skips_corrupt && !unreadable.empty()) throw InputError(unreadable[0]);
    if (skips_corrupt) {
      std::erase_if(listing.entries, [&](const ImageListing::Entry& entry) {
        return !is_readable(listing.folder / entry.name, preparation.decoding);
      });
    }
    require(!listing.entries.empty(), "{}: it has no JPEG or PNG files{}", listing.folder.string(),
            unreadable.empty() ? "" : " that can be read");
    for (const ImageListing::Entry& entry : listing.entries) {
      std::error_code error;
      file_sizes.push_back(fs::file_size(listing.folder / entry.name, error));
      require(!error, "{}: {}", (listing.folder / entry.name).string(), error.message());
    }
    const Picture first = decode_picture(path(0), preparation.decoding);
    first_size = {first.height, first.width};
  }

  bool is_readable(const fs::path& file, Decoding decoding) {
    try {
      decode_picture(file, decoding);
      return true;
    } catch (const InputError& error) {
      unreadable.emplace_back(error.what());
      return false;
    }
  }

  [[nodiscard]] fs::path path(std::size_t index) const { return listing.folder / listing.entries.at(index).name; }

  ImageListing listing;
  std::vector<std::string> unreadable;
  std::vector<std::uint64_t> file_sizes;
  ImageSize first_size;
};

class ImageFiles final : public DataSource {
 public:
  /// Without `usable`, it looks at the files itself.
  ImageFiles(std::shared_ptr<const ImageListing> listing, std::shared_ptr<const Usable> usable, ImageOptions options,
             ImagePreparation preparation, Numbering numbering)
      : listing_(std::move(listing)),
        options_(std::move(options)),
        preparation_(std::move(preparation)),
        numbering_(std::move(numbering)),
        usable_(usable ? std::move(usable) : std::make_shared<Usable>(*listing_, preparation_, options_.skip_corrupt)),
        targets_(numbering_.targets(usable_->listing)),
        transformer_(preparation_.transform, usable_->first_size) {
    naming_the_file(0, [this] { preparation_.check_size(usable_->first_size, has_labels()); });
  }

  [[nodiscard]] Schema schema() const override {
    Schema schema = transformer_.schema(has_labels());
    if (has_labels()) schema.back().classes = numbering_.classes.size();
    if (numbering_.is_regression) schema.back().type = ColumnType::dense;
    return schema;
  }
  [[nodiscard]] std::uint64_t size() const override { return usable_->listing.entries.size(); }
  [[nodiscard]] std::vector<std::string> unreadable() const override { return usable_->unreadable; }

  [[nodiscard]] Notes notes() const override {
    Notes notes = preparation_.notes("images", transformer_.size());
    notes.merge(numbering_.notes());
    return notes;
  }

  [[nodiscard]] std::vector<std::string> remarks() const override {
    std::vector<std::string> lines;
    if (preparation_.decoding == Decoding::converted)
      lines.emplace_back("images are decoded as by Troupe 0.1, like those that the model has learnt from");
    if (numbering_.is_regression) lines.emplace_back("the images' labels are numbers to learn, and not classes");
    const auto is_number = [](const std::string& name) { return number_in_label(name).has_value(); };
    if (!numbering_.classes.empty() && std::ranges::all_of(numbering_.classes, is_number))
      lines.emplace_back("the folders' names are read as classes; if they are quantities, set `regression`");
    return lines;
  }

  [[nodiscard]] std::uint64_t fingerprint() const override {
    const std::scoped_lock lock(fingerprint_mutex_);
    if (!fingerprint_) fingerprint_ = hash_all();
    return *fingerprint_;
  }

  [[nodiscard]] Data prepared_for(const Notes& model) const override {
    if (preparation_.resumes_0_1) return nullptr;
    const bool is_of_training_data = model.contains(data_note) && !is_described(model);
    ImagePreparation preparation = preparation_.for_model(model);
    if (!has_labels()) preparation.require_lengths_of(model);
    Numbering numbering =
        Numbering::for_model(*listing_, options_, is_of_training_data ? ImageUse::scoring : ImageUse::training, model,
                             [this] { return numbering_; });
    const bool reads_alike = preparation.decoding == preparation_.decoding && !preparation.resumes_0_1;
    if (reads_alike) naming_the_file(0, [&] { preparation.check_size(usable_->first_size, has_labels()); });
    if (reads_alike && preparation.transform == preparation_.transform && numbering == numbering_) return nullptr;
    return std::make_shared<ImageFiles>(listing_, reads_alike ? usable_ : nullptr, options_, std::move(preparation),
                                        std::move(numbering));
  }

  void read(const Selection& selection, Batch& batch) const override {
    for (std::size_t row = 0; row < selection.indices.size() && !selection.stop.stop_requested(); ++row) {
      const std::uint64_t index = selection.indices[row];
      const Picture picture = decode_picture(usable_->path(index), preparation_.decoding);
      naming_the_file(index, [&] { transformer_.apply(picture, selection, row, batch); });
      if (numbering_.is_regression) {
        batch.dense("target")[row] = static_cast<float>(targets_[index]);
      } else if (has_labels()) {
        batch.integers("target")[row] = static_cast<std::int64_t>(targets_[index]);
      }
    }
  }

 private:
  [[nodiscard]] bool has_labels() const { return listing_->labels != ImageListing::Labels::none; }

  template <class Work>
  void naming_the_file(std::size_t index, const Work& work) const {
    try {
      work();
    } catch (const InputError& error) {
      reject("{}: {}", usable_->path(index).string(), error.what());
    }
  }

  [[nodiscard]] std::uint64_t hash_all() const {
    Hash hash;
    for (std::size_t i = 0; i < size(); ++i) {
      const double label = has_labels() && !numbering_.is_regression ? targets_[i] : 0;
      hash.add(usable_->listing.entries[i].name)
          .add(std::array{usable_->file_sizes[i], static_cast<std::uint64_t>(label)});
    }
    hash.add(std::array{transformer_.fingerprint()});
    if (preparation_.resumes_0_1) return hash.value();
    const std::uint64_t contents = usable_->listing.hash_contents(usable_->file_sizes);
    hash.add(std::array{contents, static_cast<std::uint64_t>(preparation_.decoding)});
    return hash.add(targets_).add(std::array{numbering_.mean, numbering_.deviation}).value();
  }

  std::shared_ptr<const ImageListing> listing_;
  ImageOptions options_;
  ImagePreparation preparation_;
  Numbering numbering_;
  std::shared_ptr<const Usable> usable_;
  std::vector<double> targets_;
  Transformer transformer_;
  mutable std::mutex fingerprint_mutex_;
  mutable std::optional<std::uint64_t> fingerprint_;
};

Data read_for_no_model(ImageListing listing, const ImageOptions& options) {
  return read_image_files(std::move(listing), options, ImagePreparation::of(options.transform), ImageUse::training, {});
}

}  // namespace

Data read_image_files(ImageListing listing, const ImageOptions& options, const ImagePreparation& preparation,
                      ImageUse use, const Notes& model) {
  ImagePreparation prepared = preparation.for_model(model);
  if (listing.labels == ImageListing::Labels::none) prepared.require_lengths_of(model);
  Numbering numbering =
      Numbering::for_model(listing, options, use, model, [&] { return Numbering::of(listing, options, use); });
  return std::make_shared<ImageFiles>(std::make_shared<const ImageListing>(std::move(listing)), nullptr, options,
                                      std::move(prepared), std::move(numbering));
}

Data read_image_folder(const fs::path& folder, const ImageOptions& options) {
  return read_for_no_model(ImageListing::of_classes(folder), options);
}

Data read_image_list(const fs::path& list, const ImageOptions& options) {
  return read_for_no_model(ImageListing::of_list(list), options);
}

Data read_images(const fs::path& path, const ImageTransform& transform) {
  return read_for_no_model(ImageListing::without_labels(path), {transform});
}

}  // namespace troupe
