#include "troupe/images.hpp"

#include <png.h>

#include "core/description.hpp"
#include "core/labels.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

class ImagesForAModel : public testing::Test {
 protected:
  /// Each class has one white pixel.
  std::filesystem::path folder_of(const std::vector<std::string>& classes) {
    std::filesystem::path folder = scratch / std::to_string(++folders);
    for (const std::string& name : classes) {
      create_directories(folder / name);
      png_image image{};
      image.version = PNG_IMAGE_VERSION;
      image.width = image.height = 1;
      const std::uint8_t white = 255;
      EXPECT_TRUE(png_image_write_to_file(&image, (folder / name / "0.png").c_str(), 0, &white, 0, nullptr));
    }
    return folder;
  }

  static Notes model_of(const Data& data) {
    Notes notes = data->notes();
    notes[model_note] = "{}";
    return notes;
  }

  Scratch scratch;
  int folders = 0;
};

TEST_F(ImagesForAModel, TakeItsClassesAndTheOptionsThatWereLeftOut) {
  const Data first =
      read_image_folder(folder_of({"cat", "dog", "fox"}), {{.channels = 1, .resize = 2, .mean = {0.25}}});
  const Notes model = model_of(first);
  EXPECT_EQ(first->prepared_for(model), nullptr);
  const Data later = read_image_folder(folder_of({"dog", "fox"}))->prepared_for(model);
  EXPECT_EQ(later->notes(), first->notes());
  const Batch batch = all_of(later);
  EXPECT_THAT(batch.integers("target"), ElementsAre(1, 2));
  EXPECT_THAT(to_vector(batch.dense("input")), near(std::vector(8, 0.75F), 1e-6F));
  EXPECT_EQ(later->prepared_for({}), nullptr);
  EXPECT_EQ(read_images(folder_of({"any"}))->prepared_for(model)->schema()[0].shape, (Shape{1, 2, 2}));
  EXPECT_EQ(read_image_folder(folder_of({"dog"}), {{.resize = 5}})->prepared_for(model)->schema()[0].shape,
            (Shape{1, 5, 5}));
  EXPECT_THAT(refusal([&] { static_cast<void>(read_images(folder_of({"any"}), {.resize = 5})->prepared_for(model)); }),
              HasSubstr("data.resize is 5, but was 2"));
}

TEST_F(ImagesForAModel, AreRefusedIfTheyContradictIt) {
  const Data first = read_image_folder(folder_of({"cat", "dog"}), {{.mean = {0.25}}});
  const auto refusal_of = [&](const std::vector<std::string>& classes, const ImageOptions& options,
                              const Notes& notes) {
    return refusal([&] { static_cast<void>(read_image_folder(folder_of(classes), options)->prepared_for(notes)); });
  };
  EXPECT_THAT(refusal_of({"cat"}, {{.mean = {0.5}}}, model_of(first)), HasSubstr("data.mean is 0.5, but was 0.25"));
  EXPECT_THAT(refusal_of({"cat"}, {{.channels = 1}}, model_of(first)), HasSubstr("data.channels"));
  EXPECT_THAT(refusal_of({"cat"}, {.classes = {"dog", "cat"}}, model_of(first)), HasSubstr("classes: "));
  EXPECT_THAT(refusal_of({"cat", "owl"}, {}, model_of(first)), HasSubstr("owl: the model has no class"));
  EXPECT_THAT(refusal_of({"owl"}, {}, first->notes()), HasSubstr("owl: the training data has no class"));
  Notes fresh = model_of(first);
  fresh[new_labels_note] = "true";
  EXPECT_THAT(Labels(read_image_folder(folder_of({"cat", "owl"}))->prepared_for(fresh)->notes()).classes,
              ElementsAre("cat", "owl"));
}

TEST_F(ImagesForAModel, GetItsScaleOfLabels) {
  const Data first = read_image_folder(folder_of({"10", "30"}), {.regression = true});
  EXPECT_THAT(to_vector(all_of(first).dense("target")), ElementsAre(-1, 1));
  const Data later = read_image_folder(folder_of({"50"}))->prepared_for(first->notes());
  EXPECT_THAT(to_vector(all_of(later).dense("target")), ElementsAre(3));
}

TEST_F(ImagesForAModel, CanBeRecordsOfCifar) {
  const auto file = scratch.write("one.bin", "\1\1" + std::string(3072, '\xFF'));
  const Notes model = model_of(read_cifar({file}, 20, {.crop = 4, .deviation = {0.5}}));
  EXPECT_THAT(to_vector(all_of(read_cifar({file}, 20)->prepared_for(model)).dense("input")),
              near(std::vector(48, 2.0F), 1e-6F));
  EXPECT_THAT(refusal([&] { static_cast<void>(read_cifar({file}, 100)->prepared_for(model)); }),
              HasSubstr("data.coarse is false, but was true"));
}

}  // namespace
}  // namespace troupe::test
